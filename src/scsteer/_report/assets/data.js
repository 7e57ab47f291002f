// The packed data. Block 0 is what the page opens with; the others are unpacked when a view needs them.

const bytesOf = (text) => {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; i++) bytes[i] = letters.charCodeAt(i);
  return bytes;
};

const UNPACKERS = {
  float32: (bytes) => new Float32Array(bytes.buffer),
  int32: (bytes) => new Int32Array(bytes.buffer),
  bool: (bytes) => bytes,
  log10: (bytes) => new Float64Array(new Float32Array(bytes.buffer)).map((power) => 10 ** power),
};

function unpacked(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return typeof value[0] === "object" ? value.map(unpacked) : value;
  const entries = Object.entries(value);
  if (entries.length === 1 && Object.hasOwn(UNPACKERS, entries[0][0])) return UNPACKERS[entries[0][0]](bytesOf(entries[0][1]));
  if (value.levels && value.codes) {
    const [levels, codes] = [unpacked(value.levels), new Uint16Array(bytesOf(value.codes).buffer)];
    return new levels.constructor(codes.length).map((_, place) => levels[codes[place]]);
  }
  return Object.fromEntries(entries.map(([name, part]) => [name, unpacked(part)]));
}

const blocks = [];
function block(number) {
  const read = async () => {
    const packed = new Blob([bytesOf(document.querySelectorAll('script[type="application/gzip"]')[number].textContent)]);
    return unpacked(await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json());
  };
  return (blocks[number] ??= read());
}

/** Some rows of a table that is stored as columns. A missing number is null. */
function records(columns, from = 0, to = Object.values(columns)[0]?.length ?? 0) {
  const [entries, rows] = [Object.entries(columns), []];
  for (let place = from; place < to; place++) {
    const row = {};
    for (const [name, values] of entries) row[name] = Number.isNaN(values[place]) ? null : values[place];
    rows.push(row);
  }
  return rows;
}

const once = (make) => {
  let value;
  return () => (value ??= make());
};

const data = await block(0);
const features = records(data.features.table).map((row, feature) => ({
  ...row, feature, stable: row.stable == null ? null : Boolean(row.stable), genes: row.genes ? row.genes.split(",") : [],
}));
const featureTerms = once(() => {
  const { names, ids, rows } = data.features.terms;
  return records(rows).map((row) => ({ ...row, name: names[row.term], id: ids[row.term] }));
});
const symbols = data.genes.symbols;

/** A steering result's tables, by condition: an alpha in a group. */
class Tables {
  static async of(result) {
    return Object.assign(new Tables(), await block(result.tables), { result, sets: result.sets && (await block(result.sets)) });
  }

  /** Where a gene, by its place among the symbols, is in each condition; -1 if it was not tested. */
  column(gene) {
    this.columns ??= new Map(Array.from(this.genes.gene, (each, column) => [each, column]));
    return this.columns.get(gene) ?? -1;
  }

  gene(condition, column) {
    const { gene, effect, pval_adj, pval_control, significant } = this.genes;
    const place = condition * gene.length + column;
    const control = pval_control?.[place];
    return {
      gene: symbols[gene[column]], column, effect: effect[place], pval_adj: pval_adj[place],
      pval_control: control >= 0 ? control : null, significant: Boolean(significant[place]),
    };
  }

  allGenes(condition) {
    return Array.from(this.genes.gene, (_, column) => this.gene(condition, column));
  }

  enriched(condition) {
    this.termRows ??= records(this.terms ?? {}).map((row) => ({ ...row, name: this.sets.names[row.term], id: this.sets.ids[row.term] }));
    return this.termRows.filter((row) => row.condition === condition);
  }

  members(term) {
    return Array.from(this.sets.genes.subarray(this.sets.starts[term], this.sets.starts[term + 1]), (gene) => this.column(gene));
  }

  /** A term's mean effect on its genes, and its best enrichment if it has one. */
  term(condition, term) {
    const [members, first] = [this.members(term), condition * this.genes.gene.length];
    const effect = members.reduce((sum, column) => sum + this.genes.effect[first + column], 0) / members.length;
    const [best] = this.enriched(condition).filter((row) => row.term === term).sort((a, b) => a.pval_adj - b.pval_adj);
    return { ...best, effect };
  }
}
