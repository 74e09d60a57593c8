// Draws the grid of questions by repeats. Only the rows in view are in the document.

// In pixels, as in viewer.css.
const LINE = 20;
const CELL = 20;
const SMALL_CELL = 12;
const ROW_PADDING = 10;
const HEADING = 30;
const SPARE_ROWS = 8;
const MOST_LARGE_CELLS = 16;

const kindOf = (store, sample) => `${store.grades[sample]}.${store.endings[sample]}`;

function describe(store, sample) {
  const answer = store.shortAnswers[sample];
  const reward = store.rewardOf(sample);
  const facts = [reward ? `reward ${reward}` : store.grades[sample], store.endings[sample], store.lengthOf(sample)];
  return facts.join(", ") + (answer ? `: ${answer}` : "");
}

class Grid {
  constructor(store, onChoose) {
    this.store = store;
    this.element = byId("grid");
    this.view = { rows: [] };
    this.isRaw = false;
    store.formulas("titles").then((formulas) => {
      this.formulas = formulas;
      this.layOut();
    }, reportDamage);
    this.element.addEventListener("scroll", () => this.draw());
    this.element.addEventListener("click", ({ target }) => {
      const row = target.closest(".row");
      if (row) onChoose(row.index, target.sample);
    });
    new ResizeObserver(() => {
      this.layOut();
      if (this.chosen) this.scrollTo(this.chosen.index);
    }).observe(this.element);
  }

  show(view, inDatasetOrder) {
    this.view = view;
    this.inDatasetOrder = inDatasetOrder;
    this.element.ariaRowCount = view.rows.length;
    this.layOut();
  }

  mostRepeats(question) {
    const sides = this.store.sides.length;
    return Math.max(...this.store.sideSizes.slice(question * sides, (question + 1) * sides));
  }

  hasTags() {
    return !this.inDatasetOrder && this.store.groups.length > 1;
  }

  label(kind, group) {
    return make(kind, [make("span.dataset", group.name), this.store.hasManyModels && nameOf(group.model, "span.quiet")]);
  }

  hasHeading(index) {
    const { store, view } = this;
    if (!this.inDatasetOrder || store.groups.length < 2) return false;
    const groupAt = (at) => store.groupOf(view.rows[at].question);
    return !index || groupAt(index) !== groupAt(index - 1);
  }

  // Return the size of a row's cells, and how many stand in a line.
  shapeFor(repeats) {
    const cell = repeats > MOST_LARGE_CELLS ? SMALL_CELL : CELL;
    return { cell, across: Math.min(repeats, Math.max(4, 4 * Math.floor(this.room / cell / 4))) };
  }

  layOut() {
    const repeats = this.view.rows.map((row) => this.mostRepeats(row.question));
    this.room = (0.5 * this.element.clientWidth) / this.store.sides.length;
    // In a comparison, all rows keep to the columns that are headed A and B.
    const shared = this.store.isComparison && this.shapeFor(repeats.reduce((most, count) => Math.max(most, count), 1));
    this.shapes = repeats.map((count) => shared || this.shapeFor(count));
    // Without headings, a row names its dataset on a line of its own.
    const least = LINE * (this.hasTags() ? 2 : 1);
    const heights = this.shapes.map(
      ({ cell, across }, index) =>
        ROW_PADDING + Math.max(least, cell * Math.ceil(repeats[index] / across)) + HEADING * this.hasHeading(index),
    );
    this.tops = startsOf(heights);
    if (shared) byId("columns").style.setProperty("--cells", `${shared.cell * shared.across}px`);
    byId("rows").style.height = `${this.tops.at(-1)}px`;
    this.draw();
  }

  choose(index, samples) {
    // A running search chooses the same sample again, while the user may be scrolling.
    if (index !== this.chosen?.index || samples[0] !== this.chosen.samples[0]) this.scrollTo(index);
    this.chosen = { index, samples };
    this.element.setAttribute("aria-activedescendant", `sample-${samples[0]}`);
    this.draw();
  }

  chooseNone() {
    this.chosen = undefined;
    this.element.removeAttribute("aria-activedescendant");
    this.draw();
  }

  scrollTo(index) {
    const { scrollTop, clientHeight } = this.element;
    const lowest = this.tops[index + 1] - clientHeight;
    if (clientHeight) this.element.scrollTop = Math.min(this.tops[index], Math.max(scrollTop, lowest));
  }

  draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, bisect(scrollTop, this.tops) - SPARE_ROWS);
    const end = Math.min(this.view.rows.length, bisect(scrollTop + clientHeight, this.tops) + SPARE_ROWS);
    byId("rows").replaceChildren(...range(first, end).flatMap((index) => this.rowAt(index)));
  }

  rowAt(index) {
    const { store } = this;
    const { question, longest, shortest } = this.view.rows[index];
    const group = store.groupOf(question);
    const title = store.titles[question];
    const length = store.lengths[this.view.order === "shortest" ? shortest : longest];
    const row = make("div.row", [
      make("span.number", String(store.rows[question])),
      make("span.question", [
        make("span.title", title ? new Passage(title, this.isRaw ? null : this.formulas).nodes() : make("span.quiet", "No prompt is stored")),
        this.hasTags() && this.label("span.tag", group),
      ], { role: "rowheader", title }),
      ...store.sides.map((_, side) => make("span.cells", store.samplesOn(question, side).map((sample) => this.cell(sample)))),
      store.isComparison
        ? make(`span.flip.${store.flipOf(question)}`, store.flipOf(question))
        : make("span.length", grouped(length)),
    ], { index, role: "row", ariaRowIndex: index + 1 });
    row.classList.toggle("chosen", index === this.chosen?.index);
    const headed = this.hasHeading(index);
    const top = this.tops[index] + HEADING * headed;
    Object.assign(row.style, { top: `${top}px`, height: `${this.tops[index + 1] - top}px` });
    const { cell, across } = this.shapes[index];
    const lines = Math.floor((this.tops[index + 1] - top - ROW_PADDING) / LINE) - this.hasTags();
    row.style.setProperty("--cells", `${cell * across}px`);
    row.style.setProperty("--lines", lines);
    row.classList.toggle("small-cells", cell === SMALL_CELL);
    row.classList.toggle("one-line", lines === 1);
    if (!headed) return [row];
    const heading = this.label("div.heading", group);
    heading.style.top = `${this.tops[index]}px`;
    return [heading, row];
  }

  cell(sample) {
    const label = describe(this.store, sample);
    const cell = make(`span.cell.${kindOf(this.store, sample)}`, [], {
      sample, id: `sample-${sample}`, title: label, ariaLabel: label, role: "gridcell",
      ariaSelected: Boolean(this.chosen?.samples.includes(sample)),
    });
    if (this.store.grades[sample] === "rewarded") cell.style.setProperty("--rank", this.store.rankOf(sample));
    cell.classList.toggle("filtered", !this.view.passing[sample]);
    return cell;
  }
}
