// Turns a query into a pattern, and orders its matches across the page.

// A keyboard has the first of each, and models and datasets often write the others.
const LOOK_ALIKES = ["'‘’ʼ′＇", '"“”„″＂', "-‐‑–—−－", ".。．", ",，、"];
const FULL_WIDTH = 0xfee0; // from an ASCII character to its form in Chinese text

function patternFor(query) {
  if (!query) return null;
  const parts = (query.normalize().match(/\s+|[^]/gu)).map((character, place) => {
    // At the start, a run of spaces would be tried again from each of its characters.
    if (/\s/.test(character)) return place ? "\\s+" : "\\s";
    const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    return `(?:${[...new Set(spellingsOf(character))].map(escaped).join("|")})`;
  });
  return new RegExp(parts.join(""), "gi");
}

function spellingsOf(character) {
  const alike = LOOK_ALIKES.find((set) => set.includes(character));
  if (alike) return [...alike];
  const narrow = /[！-～]/.test(character) ? character.normalize("NFKC") : character;
  if (/[!-~]/.test(narrow)) return [narrow, String.fromCharCode(narrow.charCodeAt(0) + FULL_WIDTH)];
  return [character, character.normalize("NFD")];
}

// Return the texts of a record that are searched, in the order in which the reader shows them.
function textsOf({ text, gold, extracted, verdict, columns }) {
  const texts = columns ? [text, ...columns.map(([, value]) => value), gold] : [extracted, verdict, text];
  return texts.map((each) => each ?? "");
}

// The matches in the listed rows. Each is named by its record and its place in that record.
class Matches {
  constructor(store, view, found) {
    this.stops = [];
    for (const [row, { question }] of (found ? view.rows : []).entries()) {
      const add = (record, sample) => found[record] && this.stops.push({ row, record, sample });
      add(store.questionRecord(question));
      for (let sample = store.firstSample(question); sample < store.firstSample(question + 1); sample++) {
        if (view.passing[sample]) add(store.sampleRecord(question, sample), sample);
      }
    }
    this.starts = startsOf(this.stops.map(({ record }) => found[record]));
    this.total = this.starts.at(-1);
  }

  // Return a match's position among all, or -1 if the filters hide it.
  positionOf(match) {
    const stop = match ? this.stops.findIndex(({ record }) => record === match.record) : -1;
    return stop < 0 ? -1 : this.starts[stop] + match.place;
  }

  // Return the match that is a step away from `current`, or without one from the open sample.
  step(step, current, row, sample) {
    let position = this.positionOf(current) + step;
    if (position === step - 1) {
      const isAhead = (stop) => stop.row > row || (stop.row === row && (stop.sample ?? sample) >= sample);
      position = this.starts.at(this.stops.findIndex(isAhead)) + Math.min(step, 0);
    }
    position = (position + this.total) % this.total;
    const stop = bisect(position, this.starts);
    return { ...this.stops[stop], place: position - this.starts[stop] };
  }
}
