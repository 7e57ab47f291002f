// All that a view shows follows from the address, so it survives a reload, Back, and being sent.

function here() {
  const [path, query = ""] = location.hash.slice(1).split("?");
  const [view, ...name] = path.split("/");
  let decoded = name.join("/");
  try {
    decoded = decodeURIComponent(decoded);
  } catch {
    // A mail program may have cut the address short.
  }
  return { view, name: decoded, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** A parameter that is null is left out. */
function address(view, name = "", params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value != null)).toString();
  return `#${view}${name === "" ? "" : `/${encodeURIComponent(name)}`}${query && `?${query}`}`;
}

/** This view, with some parameters changed. */
function changed(params) {
  const now = here();
  return address(now.view, now.name, { ...now.params, ...params });
}
