// Connects the filters, the grid, the reader and the address, and handles the keyboard.

// In milliseconds.
const TYPING_PAUSE = 200;
const REDRAW_PAUSE = 300;
const ADDRESS_PAUSE = 200;
const UNKNOWN_ADDRESS =
  "This address names no sample on this page. It may be from another run, from a dataset that was " +
  "unfinished, or from an older version of fastvllm. Choose a sample from the list.";

const noFilters = () => ({ group: null, found: null, flip: new Set(), grade: new Set(), ending: new Set() });

class Viewer {
  constructor(store) {
    this.store = store;
    this.filters = { ...noFilters(), order: "dataset" };
    this.grid = new Grid(store, (index, sample) => this.choose(index, sample));
    this.reader = new Reader(store, (sample) => this.choose(this.rowIndex, sample));
    this.searched = 1;
    byId("samples").classList.toggle("comparing", store.isComparison);
    this.addControls();
    addEventListener("hashchange", () => this.followAddress());
    this.followAddress();
  }

  followAddress() {
    const namesSample = location.hash.startsWith(NO_SAMPLE) && location.hash !== NO_SAMPLE;
    const samples = namesSample ? samplesAt(this.store, location.hash) : null;
    this.unknownAddress = namesSample && !samples;
    if (namesSample) this.sample = this.samples = undefined;
    if (samples) {
      const visible = samples.find((sample) => this.view?.passing[sample]);
      if (visible === undefined) this.clearFilters();
      this.sample = visible ?? samples[0];
      this.samples = samples;
    }
    this.refresh();
  }

  // Write the address after a pause, since browsers refuse changes that come as fast as a held key.
  updateAddress(address) {
    const before = location.hash;
    clearTimeout(this.addressTimer);
    this.addressTimer = setTimeout(() => {
      // An address that the user has gone to in the meantime must stand.
      if (location.hash === before && !byId("samples").hidden) history.replaceState(null, "", address);
    }, ADDRESS_PAUSE);
  }

  clearFilters() {
    clearTimeout(this.typingTimer);
    Object.assign(this.filters, noFilters());
    byId("group").selectedIndex = 0;
    byId("search").value = "";
    this.reader.pattern = this.reader.match = this.shown = null;
    this.searched = 1;
  }

  addControls() {
    const { store, filters } = this;
    const names = store.groups.map((group, index) => make("option", group.name + (store.hasManyModels ? ` · ${group.model}` : ""), { value: index }));
    byId("group").append(...(names.length === 1 ? [] : [make("option", "All datasets", { value: "" })]), ...names);
    byId("group").onchange = ({ target }) => this.change({ group: target.value ? Number(target.value) : null });
    byId("order").onchange = ({ target }) => this.change({ order: target.value });
    byId("raw").onclick = () => this.toggleRaw();
    byId("next-match").onclick = () => this.goToMatch(1);
    byId("previous-match").onclick = () => this.goToMatch(-1);
    byId("search").oninput = ({ target }) => {
      clearTimeout(this.typingTimer);
      this.typingTimer = setTimeout(() => this.search(target.value).catch(reportDamage), TYPING_PAUSE);
    };

    const present = new Set([...store.grades, ...store.endings, ...(store.isComparison ? FACETS.flip : [])]);
    this.chips = [];
    for (const [facet, values] of Object.entries(FACETS)) {
      const chips = values.filter((value) => present.has(value)).map((value) => {
        const onclick = () => {
          if (!filters[facet].delete(value)) filters[facet].add(value);
          this.change({});
        };
        return make("button.chip", [make(`span.cell.${value}`), value, make("span.quiet")], { facet, value, onclick });
      });
      if (chips.length) byId("chips").append(make("div.facet", chips, { role: "group", ariaLabel: facet }));
      this.chips.push(...chips);
    }
  }

  change(filters) {
    Object.assign(this.filters, filters);
    this.unknownAddress = false;
    if (filters.order) this.sample = this.samples = undefined;
    this.refresh();
  }

  async search(query) {
    const { store } = this;
    const pattern = patternFor(query);
    const found = pattern && new Uint32Array(store.chunkStarts.at(-1));
    this.reader.pattern = pattern;
    this.reader.match = null;
    this.filters.found = found;
    this.unknownAddress = false;
    this.searched = 1;
    this.shown = null;
    let drawn = performance.now();
    for await (const share of pattern ? store.search(pattern, found) : []) {
      if (this.filters.found !== found) return;
      this.searched = share;
      if (performance.now() - drawn > REDRAW_PAUSE) {
        this.refresh();
        drawn = performance.now();
      }
    }
    this.refresh();
  }

  refresh() {
    const { store, filters } = this;
    const view = (this.view = { ...select(store, filters), order: filters.order });
    this.matches = new Matches(store, view, filters.found);
    this.showPosition();
    for (const chip of this.chips) {
      chip.ariaPressed = filters[chip.facet].has(chip.value);
      chip.lastChild.textContent = grouped(view.counts[chip.value]);
    }
    const progress = this.searched < 1 ? ` · searching, ${Math.floor(100 * this.searched)}%` : "";
    byId("count").textContent = `${counted(view.rows.length, "question")} · ${counted(view.samples, "sample")}${progress}`;
    const unit = store.lengths === store.tokens ? "tokens" : "characters";
    const columns = store.isComparison
      ? [make("span.cells", "A"), make("span.cells", "B"), make("span.flip")]
      : [make("span", `${filters.order === "shortest" ? "fewest" : "most"} ${unit}`)];
    byId("columns").replaceChildren(...columns);
    this.grid.show(view, filters.order === "dataset");

    if (this.unknownAddress || !view.rows.length) {
      this.rowIndex = this.shown = null;
      this.grid.chooseNone();
      this.reader.showMessage(this.whyEmpty());
      this.updateAddress(this.unknownAddress ? location.hash : NO_SAMPLE);
      return;
    }
    const question = this.sample === undefined ? null : store.questionOf(this.sample);
    const index = view.rows.findIndex((row) => row.question === question);
    this.choose(Math.max(index, 0), view.passing[this.sample] ? this.sample : undefined);
  }

  whyEmpty() {
    if (this.unknownAddress) return UNKNOWN_ADDRESS;
    if (this.searched < 1) return "Searching…";
    if (this.store.grades.length) return "No sample matches.";
    return this.store.isComparison ? "No question flipped." : "This run has stored no samples yet.";
  }

  // Open a sample of a row. By default it is the one that best shows why the row is listed.
  choose(index, sample, match = null) {
    const { store } = this;
    const row = this.view.rows[index];
    const sameQuestion = this.samples && store.questionOf(this.samples[0]) === row.question;
    const defaults = store.sides.map((_, side) => this.representative(row, side));
    this.sample = sample ?? row[this.filters.order] ?? defaults.find((candidate) => this.view.passing[candidate]);
    this.samples = sameQuestion && sample !== undefined ? [...this.samples] : defaults;
    this.samples[store.sideOf(this.sample)] = this.sample;
    this.rowIndex = index;
    this.unknownAddress = false;
    this.grid.choose(index, [this.sample, ...this.samples]);
    this.updateAddress(addressOf(store, this.samples));
    // A running search must not scroll the reader back to the top.
    if (this.shown === String(this.samples)) return;
    this.shown = String(this.samples);
    this.reader.match = match;
    this.showPosition();
    this.redraw();
  }

  redraw() {
    if (this.shown) this.reader.show(this.store.questionOf(this.sample), this.samples).catch(reportDamage);
  }

  toggleRaw() {
    byId("raw").ariaPressed = this.reader.isRaw = this.grid.isRaw = !this.reader.isRaw;
    // The thinking may have been unfolded by going to the loop or to a match.
    this.reader.thinkingOpen ||= Boolean(this.reader.element.querySelector(".thinking[open]"));
    this.grid.draw();
    this.redraw();
  }

  goToMatch(step) {
    const { matches, reader } = this;
    if (!matches.total) return;
    const match = matches.step(step, reader.match, this.rowIndex, this.sample);
    const before = this.shown;
    this.choose(match.row, match.sample ?? (match.row === this.rowIndex ? this.sample : undefined), match);
    if (this.shown !== before) return;
    reader.match = match;
    this.showPosition();
    const mark = reader.element.ariaBusy === "false" && reader.markMatch();
    if (mark) reveal(mark, "center");
    else this.redraw();
  }

  showPosition() {
    const { total } = this.matches;
    const position = this.matches.positionOf(this.reader.match);
    byId("stepper").hidden = !this.filters.found;
    byId("position").textContent =
      position < 0 ? `${grouped(total)} match${total === 1 ? "" : "es"}` : `${grouped(position + 1)} of ${grouped(total)}`;
  }

  representative({ question }, side) {
    const { store } = this;
    const all = store.samplesOn(question, side);
    const passing = all.filter((sample) => this.view.passing[sample]);
    const offered = passing.length ? passing : all;
    if (!store.isComparison) return offered[0];
    // The better side shows its best sample, and the other its worst.
    const sign = (store.flipOf(question) === "gained") === (side === 1) ? 1 : -1;
    return offered.reduce((kept, sample) => (sign * store.countsAs(sample) > sign * store.countsAs(kept) ? sample : kept));
  }

  passingIn(index) {
    const { question } = this.view.rows[index];
    const all = range(this.store.firstSample(question), this.store.firstSample(question + 1));
    return all.filter((sample) => this.view.passing[sample]);
  }

  moveDown(steps) {
    if (this.rowIndex === null) return this.change({});
    const index = Math.max(0, Math.min(this.view.rows.length - 1, this.rowIndex + steps));
    if (index === this.rowIndex) return;
    const { store, view } = this;
    const column = this.sample - store.firstSample(view.rows[this.rowIndex].question);
    const below = store.firstSample(view.rows[index].question) + column;
    const keepsColumn = !store.isComparison && !view.rows[index][this.filters.order];
    this.choose(index, keepsColumn && this.passingIn(index).includes(below) ? below : undefined);
  }

  moveAlong(step) {
    if (this.rowIndex === null) return this.change({});
    const inOrder = (index) => (step > 0 ? this.passingIn(index) : this.passingIn(index).reverse());
    const next = inOrder(this.rowIndex).find((sample) => step * (sample - this.sample) > 0);
    if (next !== undefined) this.choose(this.rowIndex, next);
    else if (this.view.rows[this.rowIndex + step]) this.choose(this.rowIndex + step, inOrder(this.rowIndex + step)[0]);
  }

  actionFor({ key, target }) {
    const { grid, reader } = this;
    const toGrid = () => grid.element.focus();
    if (target.matches("input")) return { Enter: toGrid, ArrowDown: toGrid }[key];
    if (target.matches("select")) return { Escape: toGrid }[key];
    const anywhere = {
      j: () => this.moveDown(1),
      k: () => this.moveDown(-1),
      l: () => this.moveAlong(1),
      h: () => this.moveAlong(-1),
      ArrowRight: () => this.moveAlong(1),
      ArrowLeft: () => this.moveAlong(-1),
      t: () => reader.toggleThinking(),
      o: () => reader.goToLoop(),
      n: () => this.goToMatch(1),
      N: () => this.goToMatch(-1),
      r: () => this.toggleRaw(),
      "/": () => byId("search").select(),
      Escape: toGrid,
    };
    // In a text, these keys scroll it.
    if (target.closest("#reader, #outcome")) return anywhere[key];
    return {
      ...anywhere,
      ArrowDown: anywhere.j,
      ArrowUp: anywhere.k,
      PageDown: () => this.moveDown(10),
      PageUp: () => this.moveDown(-10),
      Home: () => this.moveDown(-Infinity),
      End: () => this.moveDown(Infinity),
      Enter: target.matches("button, summary, a") ? undefined : () => reader.element.focus(),
    }[key];
  }
}

function reportDamage(error) {
  const cause = window.DecompressionStream
    ? `This page is damaged (${error.message}). Copy it again, or rerun the fastvllm command that wrote it.`
    : "This browser is too old to unpack the samples. Open the page in a newer one.";
  byId("reader").replaceChildren(make("p.empty", cause));
  byId("reader").ariaBusy = false;
}

let viewer;
unpack("contents").then((contents) => (viewer = new Viewer(new Store(contents)))).catch(reportDamage);

byId("theme").onclick = switchTheme;
byId("show-keys").onclick = () => byId("keys").showModal();
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
  const typing = event.target.matches("input, select");
  const general = typing ? {} : { d: switchTheme, "?": byId("show-keys").onclick };
  const action = general[event.key] ?? (byId("samples").hidden ? undefined : viewer?.actionFor(event));
  if (!action) return;
  event.preventDefault();
  action();
});
