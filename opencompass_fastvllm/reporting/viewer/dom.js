// Builds elements and formats numbers. Text reaches the page only as text nodes, so it can never become markup.

const byId = (id) => document.getElementById(id);
const grouped = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
const significant = (number) => String(Number(number.toPrecision(4)));
const range = (start, end) => Array.from({ length: end - start }, (_, step) => start + step);

// Create an element. `kind` is a tag and its classes, as in "span.cell.right". Falsy children are left out.
function make(kind, children = [], properties = {}) {
  const [tag, ...classes] = kind.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  for (const child of [children].flat()) if (child) element.append(child);
  return element;
}

// Show a name that may be too long for its place.
const nameOf = (name, kind = "span") => make(`${kind}.name`, make("bdi", name), { title: name });

// Return the last index of an ascending list whose value is at most `value`.
function bisect(value, ascending) {
  let [low, high] = [0, ascending.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (ascending[middle] <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}

// Return where each part starts, and then where the last one ends.
function startsOf(sizes) {
  const starts = [0];
  for (const size of sizes) starts.push(starts.at(-1) + size);
  return starts;
}
