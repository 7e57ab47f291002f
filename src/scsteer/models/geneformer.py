"""Geneformer V1 and V2: a BERT that reads a cell as its genes in order of expression."""

import hashlib
import json
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from scsteer._messages import require
from scsteer.models.backbone import Backbone, Batch, State, through
from scsteer.models.checkpoints import fetch, load_strictly, pinned, read_weights, recorded
from scsteer.models.tokens import attention_bias, padded, two_thirds_up, working_bytes

# The endings of the dictionaries' file names: V2, V2 as first published, and V1.
_CORPORA = ("gc104M", "gc95M", "gc30M")
_V1_TOKENS = 25_426
_PLACES = ("", "geneformer/", "gene_dictionaries_30m/", "geneformer/gene_dictionaries_30m/")


@dataclass(frozen=True)
class Dictionaries:
    """The makers' tables."""

    tokens: dict[str, int]
    """The token of each Ensembl id and special name."""
    medians: dict[str, float]
    """Each gene's median expression in the training corpus."""
    ids: dict[str, str]
    """From an upper-case id, symbol or alias to the Ensembl id that stands for it."""


class Geneformer(Backbone):
    """Geneformer, read out as the mean of its logits over a cell's gene tokens, normalised over genes.

    That is a score of how well each gene fits in the cell's list. It is not expression.
    """

    species = "human"
    gene_tokens = True
    output = "log score of Geneformer's masked-gene head, not expression"
    batch_size = 16

    gene_of_token: Tensor
    head_weight: Tensor
    head_bias: Tensor

    def __init__(self, bert: Any, dictionaries: Dictionaries) -> None:
        super().__init__()
        tokens = dictionaries.tokens
        self.name = "geneformer-v2" if "<cls>" in tokens else "geneformer-v1"
        self.genes = sorted((name for name in tokens if not name.startswith("<")), key=tokens.__getitem__)
        if lacking := [gene for gene in self.genes if not dictionaries.medians.get(gene, 0) > 0]:
            raise ValueError(f"Geneformer's dictionaries give {lacking[0]} a token but no median. Get them again.")
        self.medians = np.array([dictionaries.medians[gene] for gene in self.genes], dtype=np.float64)
        position = {gene: i for i, gene in enumerate(self.genes)}
        self.positions = {name: position[gene] for name, gene in dictionaries.ids.items() if gene in position}
        self.token_of_gene = np.array([tokens[gene] for gene in self.genes], dtype=np.int64)
        self.opening, self.closing = (
            np.array([tokens[name]] if name in tokens else [], dtype=np.int64) for name in ("<cls>", "<eos>")
        )
        self.pad = int(tokens["<pad>"])

        self.width, self.n_blocks = bert.config.hidden_size, bert.config.num_hidden_layers
        self.max_tokens, self.feed_forward = bert.config.max_position_embeddings, bert.config.intermediate_size
        self.block = two_thirds_up(self.n_blocks)
        head = bert.cls.predictions
        self.embeddings, self.blocks, self.transform = bert.bert.embeddings, bert.bert.encoder.layer, head.transform
        self.register_buffer("head_weight", head.decoder.weight.detach()[self.token_of_gene])
        self.register_buffer("head_bias", head.decoder.bias.detach()[self.token_of_gene])
        self.register_buffer("gene_of_token", torch.full((len(tokens),), -1))
        self.gene_of_token[self.token_of_gene] = torch.arange(len(self.genes))

    @classmethod
    def from_pretrained(
        cls,
        source: str | PathLike[str],
        subfolder: str | None = None,
        *,
        dictionaries: str | PathLike[str] | None = None,
        revision: str | None = None,
    ) -> Self:
        """Load Geneformer from the Hugging Face Hub or a folder.

        Parameters
        ----------
        source
            A Hub id, such as `"ctheodoris/Geneformer"`, or a folder.
        subfolder
            Where in `source` the `config.json` and weights are, such as `"Geneformer-V2-104M"`.
        dictionaries
            The folder or Hub id with the `.pkl` gene dictionaries, if they are not beside, under or just above the
            model. V1's and V2's are told apart by the size of the model's vocabulary.
        revision
            The Hub revision of `source`. By default a pinned commit of the published model. The commit is recorded.
        """
        transformers = require("transformers", "Geneformer", "scsteer[geneformer]")
        revision = pinned(source, revision, "config.json", subfolder)
        find = partial(fetch, source, subfolder=subfolder, revision=revision)
        config_file = find("config.json")
        config = _read_config(config_file, transformers)
        if dictionaries is not None:
            tables = _find_dictionaries([dictionaries], None, config.vocab_size)
        elif Path(source).expanduser().is_dir():
            folder = config_file.parent.resolve()
            tables = _find_dictionaries([folder, *folder.parents[:2]], None, config.vocab_size)
        else:
            tables = _find_dictionaries([source], revision, config.vocab_size)

        model = cls(_load_bert(find("model.safetensors", "pytorch_model.bin"), config, transformers), tables)
        if subfolder and subfolder.startswith("Geneformer"):
            model.name = subfolder.lower().replace("_", "-")
        options = {
            "subfolder": subfolder,
            "dictionaries": dictionaries and recorded(dictionaries),
            "revision": revision,
        }
        model.source = {"family": "Geneformer", "source": recorded(source)}
        model.source |= {name: str(value) for name, value in options.items() if value}
        return model.eval()

    def locate(self, names: Sequence[str]) -> np.ndarray:
        return np.array([self.positions.get(str(name).upper(), -1) for name in names], dtype=np.int64)

    def tokenise(self, counts: Tensor) -> Tensor:
        """Token ids (cells, tokens): detected genes by falling count over median, with ties in token order."""
        room = self.max_tokens - len(self.opening) - len(self.closing)
        rows = []
        for cell in counts.cpu().numpy():
            detected = np.flatnonzero(cell > 0)
            ranked = detected[np.argsort(-cell[detected] / self.medians[detected], kind="stable")[:room]]
            rows.append(np.concatenate([self.opening, self.token_of_gene[ranked], self.closing]))
        return padded(rows, self.pad, counts.device)

    def encode(self, batch: Batch) -> State:
        ids = self.tokenise(batch.counts)
        genes, padding = self.gene_of_token[ids], ids == self.pad
        hidden = self._run(self.blocks[: self.block + 1], self.embeddings(ids), padding)
        # After the last block only gene tokens are read, so an edit to <cls> or <eos> could change nothing.
        return State(hidden, genes, genes < 0 if self.block == self.n_blocks - 1 else padding)

    def decode(self, state: State) -> Tensor:
        hidden = self._run(self.blocks[self.block + 1 :], state.hidden, state.padding)
        is_gene = (state.genes >= 0)[..., None]
        # The head ends in a linear layer, so the mean logit needs no (tokens, vocabulary) array.
        mean = self.transform(hidden).where(is_gene, 0).sum(1) / is_gene.sum(1).clamp_min(1)
        return nn.functional.linear(mean, self.head_weight, self.head_bias).log_softmax(-1)

    def cell_bytes(self) -> int:
        return working_bytes(min(self.max_tokens, len(self.genes) + 2), self.width, self.feed_forward, len(self.genes))

    def fingerprint(self) -> str:
        return hashlib.sha256(super().fingerprint().encode() + self.medians.tobytes()).hexdigest()[:32]

    @staticmethod
    def _run(blocks: nn.ModuleList, hidden: Tensor, padding: Tensor) -> Tensor:
        bias = attention_bias(padding) if padding.any() else None
        return through((partial(_run_block, block) for block in blocks), hidden, bias)


def _run_block(block: nn.Module, hidden: Tensor, bias: Tensor | None) -> Tensor:
    result = block(hidden, bias)
    return result[0] if isinstance(result, tuple) else result  # a tuple before transformers 5


def _read_config(path: Path, transformers: Any) -> Any:
    settings = json.loads(path.read_bytes())
    for key, expected in {"model_type": "bert", "position_embedding_type": "absolute", "is_decoder": False}.items():
        if settings.get(key, expected) != expected:
            raise ValueError(f"{path} is not Geneformer's: its {key} is {settings[key]!r}, not {expected!r}.")
    return transformers.BertConfig.from_dict(settings, attn_implementation="sdpa")


def _load_bert(path: Path, config: Any, transformers: Any) -> nn.Module:
    """Unlike transformers' own loader, this fills no missing weight with random numbers."""
    weights = {
        name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias"): tensor
        for name, tensor in read_weights(path).items()
        if name != "bert.embeddings.position_ids"
    }
    # A tied weight is saved under one of its names.
    ties = [("cls.predictions.bias", "cls.predictions.decoder.bias")]
    if config.tie_word_embeddings:
        ties.append(("bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"))
    for names in ties:
        if saved := [name for name in names if name in weights]:
            weights = dict.fromkeys(names, weights[saved[0]]) | weights
    with torch.device("meta"):
        bert = transformers.BertForMaskedLM(config)
    load_strictly(bert, weights, path)
    embeddings = bert.bert.embeddings
    embeddings.position_ids = torch.arange(config.max_position_embeddings)[None]
    embeddings.token_type_ids = torch.zeros_like(embeddings.position_ids)
    return bert


def _find_dictionaries(roots: Sequence[str | PathLike[str]], revision: str | None, n_tokens: int) -> Dictionaries:
    """The first dictionaries under `roots` that have as many tokens as the model."""

    def read(root: str | PathLike[str], corpus: str, name: str) -> dict[str, Any]:
        return _unpickle(fetch(root, *(f"{place}{name}_{corpus}.pkl" for place in _PLACES), revision=revision))

    sizes = set()
    for root in roots:
        # The likeliest comes first, so that a Hub model asks for no file but its own.
        for corpus in reversed(_CORPORA) if n_tokens == _V1_TOKENS else _CORPORA:
            try:
                tokens = read(root, corpus, "token_dictionary")
            except FileNotFoundError:
                continue
            sizes.add(len(tokens))
            if len(tokens) != n_tokens:
                continue
            if "<pad>" not in tokens or set(tokens.values()) != set(range(n_tokens)):
                raise ValueError(f"The token dictionary in {root} does not number <pad> and its genes from 0 on.")
            ids = read(root, corpus, "ensembl_mapping_dict")
            if "<cls>" not in tokens:  # V1's mapping has no symbols
                ids = {str(name).upper(): gene for name, gene in read(root, corpus, "gene_name_id_dict").items()} | ids
            return Dictionaries(tokens, read(root, corpus, "gene_median_dictionary"), ids)
    others = f" (those there have {' or '.join(map(str, sorted(sizes)))})" if sizes else ""
    raise FileNotFoundError(
        f"Found no token_dictionary_*.pkl with this model's {n_tokens} tokens for {roots[0]}{others}. "
        "Pass dictionaries=, the 'geneformer' folder of the repository that the model came from."
    )


class _PlainUnpickler(pickle.Unpickler):
    """Builds Python's own values and NumPy's numbers, and calls nothing that a file names."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return _NumberType
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "scalar":
            return lambda kind, data: np.frombuffer(data, kind.dtype).item()
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")


class _NumberType:
    """Stands in for a pickled dtype, which could otherwise describe Python objects."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "iuf":
            raise pickle.UnpicklingError(f"it holds NumPy values of type {code}, which are not numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            return dict(_PlainUnpickler(file).load())
        except Exception as error:  # a damaged pickle can fail in almost any way
            raise ValueError(
                f"{path} is not a plain dictionary ({error}). Delete {path.resolve()} and get it again; a git clone "
                "needs `git lfs pull`."
            ) from error
