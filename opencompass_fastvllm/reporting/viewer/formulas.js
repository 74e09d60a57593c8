// Draws the MathML that formulas.py made. Only the listed elements, attributes and styles are
// built, so a formula cannot become a link or a request, whatever the converter lets through.

const MATHML = "http://www.w3.org/1998/Math/MathML";
const MATH_ELEMENT = /^m(ath|row|i|n|o|text|space|frac|sqrt|root|su[bp]|subsup|under|over|underover|multiscripts|prescripts|table|tr|td|enclose|padded|phantom|style)$/;
const MATH_ATTRIBUTE = /^(display(style)?|scriptlevel|mathvariant|form|stretchy|symmetric|largeop|movablelimits|m(in|ax)size|[lr]space|accent(under)?|linethickness|notation|width|height|depth)$/;
const MATH_STYLE = /^(text-align|justify-items|(padding|border)-(left|right|top|bottom))$/;
const TEXT_STYLES = { b: "bold", i: "italic", em: "italic", code: "typed", span: "plain" };
const ENTITIES = { lt: "<", gt: ">", amp: "&", quot: '"', nbsp: "\u00a0", ApplyFunction: "\u2061" };
const DEEPEST_FORMULA = 60;

// Return the formula's element, or null if it needs anything that is not listed.
function drawFormula(mathml, source) {
  const open = [make("span.formula", [], { title: source })];
  for (const [, closes, name, attributes, text] of mathml.matchAll(/<(\/?)(\w+)([^>]*)>|([^<]+)/g)) {
    if (text) {
      open.at(-1).append(text.replace(/&(\w+);/g, (entity, key) => ENTITIES[key] ?? entity));
    } else if (closes) {
      if (open.length > 1) open.pop();
    } else {
      const element = mathElement(name, attributes);
      if (!element || open.length > DEEPEST_FORMULA) return null;
      open.at(-1).append(element);
      if (!attributes.endsWith("/")) open.push(element);
    }
  }
  open[0].classList.toggle("display", mathml.startsWith('<math display="block"'));
  return open[0];
}

function mathElement(name, attributes) {
  if (Object.hasOwn(TEXT_STYLES, name)) return make(`span.${TEXT_STYLES[name]}`);
  if (!MATH_ELEMENT.test(name)) return null;
  const element = document.createElementNS(MATHML, name);
  for (const [, key, value] of attributes.matchAll(/([\w-]+)="([^"]*)"/g)) {
    if (MATH_ATTRIBUTE.test(key)) element.setAttribute(key, value);
    for (const [, property, setting] of key === "style" ? value.matchAll(/([\w-]+):([^;]+)/g) : []) {
      if (MATH_STYLE.test(property)) element.style.setProperty(property, setting);
    }
  }
  return element;
}
