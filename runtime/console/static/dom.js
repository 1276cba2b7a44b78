// Views describe elements; `draw` changes only what differs, so focus, scroll, selection and typing survive.
// A string only ever becomes a text node.

const SVG = new Set(["svg", "rect", "title"]);
const drawn = new WeakMap();

/** h("td.number", {title: "..."}, children). Properties are optional; `key` names an element among its siblings. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const given = rest[0]?.constructor === Object && !("tag" in rest[0]) ? rest.shift() : {};
  const { key, ...props } = given;
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag, key, props, children: rest };
}

export function draw(parent, views) {
  // Unkeyed siblings are named by position, counting absent ones, so that one appearing does not shift the rest.
  const wanted = new Map();
  const collect = (view, place) => {
    if (Array.isArray(view)) view.forEach((one, index) => collect(one, `${place}.${index}`));
    else if (view?.tag) wanted.set(view.key === undefined ? view.tag + place : `${view.tag} ${view.key}`, view);
    else if (view || view === 0) wanted.set(place, String(view));
  };
  collect(views, "");

  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const name = drawn.get(node)?.name;
    if (wanted.has(name)) kept.set(name, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [name, view] of wanted) {
    const node = kept.get(name) ?? create(view);
    if (view.tag) update(node, drawn.get(node)?.props ?? {}, view);
    else if (node.data !== view) node.data = view;
    drawn.set(node, { name, props: view.props });
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(view) {
  if (!view.tag) return document.createTextNode(view);
  if (SVG.has(view.tag)) return document.createElementNS("http://www.w3.org/2000/svg", view.tag);
  return document.createElement(view.tag);
}

function update(node, before, { props, children }) {
  for (const name in { ...before, ...props }) {
    const value = props[name];
    if (name.startsWith("on")) node[name] = value ?? null;
    else if (value === before[name]) continue;
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  draw(node, children);
}
