// Turns a text into nodes, with its formulas drawn and the search's matches marked.

// A record's matches are marked this many at a time, since a loop can hold tens of thousands.
const MOST_HIGHLIGHTS = 2000;

const spansOf = (text, pattern) =>
  pattern ? Array.from(text.matchAll(pattern), (match) => ({ start: match.index, end: match.index + match[0].length })) : [];

// Return a passage for each of `textsOf(record)`. `current` is the match that must be among the marked.
function passagesOf(record, number, formulas, pattern, current) {
  const batchOf = (place) => Math.floor(place / MOST_HIGHLIGHTS);
  const batch = current?.record === number ? batchOf(current.place) : 0;
  let place = 0;
  return textsOf(record).map((text) => {
    const matches = spansOf(text, pattern).map((span) => ({ ...span, record: number, place: place++ }));
    return new Passage(text, formulas, matches, matches.filter((match) => batchOf(match.place) === batch));
  });
}

class Passage {
  // `formulas` is null for raw text.
  constructor(text, formulas, matches = [], marked = []) {
    Object.assign(this, { text, formulas, matches, marked });
  }

  matchesIn(start, end) {
    return this.matches.filter((match) => start <= match.start && match.start < end).length;
  }

  // A formula that holds a match stays as it was typed, so that the match can be seen.
  drawable(start, end) {
    const starts = this.marked.map((match) => match.start);
    return spansOf(this.text, this.formulas?.pattern).filter((span) => {
      const match = this.marked[bisect(span.end - 1, starts)];
      return start <= span.start && span.end <= end && !(match?.start < span.end && match.end > span.start);
    });
  }

  nodes(start = 0, end = this.text.length) {
    const { text } = this;
    const marks = this.marked.filter((match) => match.start < end && match.end > start);
    const nodes = [];
    let done = start;
    for (const span of [...marks, ...this.drawable(start, end)].sort((one, other) => one.start - other.start)) {
      const [from, to] = [Math.max(span.start, start), Math.min(span.end, end)];
      const source = text.slice(from, to);
      const node = "place" in span ? make("mark", source, { match: span }) : this.formula(source);
      if (!node) continue;
      nodes.push(text.slice(done, from), node);
      done = to;
    }
    return [...nodes, text.slice(done, end)];
  }

  formula(source) {
    const mathml = this.formulas?.mathml[source];
    return mathml && drawFormula(mathml, source);
  }
}
