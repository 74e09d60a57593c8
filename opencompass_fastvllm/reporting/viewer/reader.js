// Shows a question and its chosen sample, or one from each side.

const MOST_REPEAT_BUTTONS = 8;
const TAIL_CHARACTERS = 500;
const LONG_PROMPT = 1200;
const GRADE_WORDS = { right: "Right", wrong: "Wrong", ungraded: "Not graded" };
const ENDING_WORDS = {
  cut: "Cut at the output limit or the context length",
  looping: "Looping",
  forced: "Answer forced by the thinking budget",
  refused: "Not generated",
};

class Reader {
  constructor(store, onChoose) {
    this.store = store;
    this.onChoose = onChoose;
    this.element = byId("reader");
    this.thinkingOpen = false;
    this.pattern = null;
    this.match = null; // the one that the user has stepped to
    this.isRaw = false;
    this.latestRequest = 0;
  }

  showMessage(message) {
    this.latestRequest++;
    this.element.replaceChildren(make("p.empty", message));
    this.element.ariaBusy = false;
  }

  // Show a question with `samples`, which holds one for each side.
  async show(question, samples) {
    const { store } = this;
    const request = ++this.latestRequest;
    this.element.ariaBusy = true;
    const numbers = [store.questionRecord(question), ...samples.map((sample) => store.sampleRecord(question, sample))];
    const [input, ...outputs] = await Promise.all(numbers.map((number) => store.record(number)));
    const images = await Promise.all(input.images.map((image) => this.figure(image)));
    const formulas = await Promise.all(numbers.map((number) => (this.isRaw ? null : store.formulasOf(number))));
    if (request !== this.latestRequest) return;

    const [[prompt, ...columns], ...written] = [input, ...outputs].map((record, at) =>
      passagesOf(record, numbers[at], formulas[at], this.pattern, this.match),
    );
    const gold = columns.pop();
    const group = store.groupOf(question);
    const sides = samples.map((sample, side) => this.side(question, side, sample, outputs[side], written[side], input.gold !== null && gold));
    this.element.replaceChildren(
      make("h2", [
        make("span", group.name),
        make("span.quiet", `question ${store.rows[question]}`),
        store.hasManyModels && nameOf(group.model, "span.quiet"),
      ]),
      ...(group.note ? [make("p.note", group.note)] : []),
      ...(input.text || images.length ? [this.prompt(prompt, images)] : []),
      ...(input.columns.length ? [make("div.pair.columns", input.columns.map(([name], at) => this.value(name, columns[at])))] : []),
      make("div.sides", sides),
    );
    for (const chosen of this.element.querySelectorAll(".repeat[aria-pressed=true]")) {
      chosen.parentNode.scrollTop = chosen.offsetTop + chosen.offsetHeight - chosen.parentNode.clientHeight;
    }
    if (question !== this.question) this.element.scrollTop = 0;
    this.question = question;
    if (this.match) reveal(this.markMatch(), "center");
    this.element.ariaBusy = false;
  }

  async figure({ name, number, problem }) {
    if (number === null) return make("p.note", `The image ${name} is not shown: ${problem}.`);
    const image = make("img", [], { src: await this.store.image(number), alt: name });
    return make("button", image, { title: name, onclick: () => image.parentNode.classList.toggle("enlarged") });
  }

  prompt(passage, images) {
    const { text } = passage;
    // The question comes last, after any examples.
    const split = text.length > 2 * LONG_PROMPT ? text.lastIndexOf("\n", text.length - LONG_PROMPT) + 1 : 0;
    const label = `The first ${counted(split, "character")}`;
    return make("section.prompt", [
      make("h3", "Prompt"),
      images.length && make("div.images", images),
      split && make("details", [make("summary", label), make("div.text", passage.nodes(0, split))]),
      make("div.text", passage.nodes(split)),
    ]);
  }

  side(question, side, sample, output, [extracted, verdict, passage], gold) {
    const { store } = this;
    const [grade, ending] = [store.grades[sample], store.endings[sample]];
    const siblings = store.samplesOn(question, side);
    const reward = store.rewardOf(sample);
    const tally = reward
      ? `mean reward ${significant(store.meanOn(question, side))}`
      : grade !== "ungraded" && `${store.rightOn(question, side)} of ${siblings.length} right`;
    const thinkingEnd = output.answerStart ?? output.text.length;
    const detail = { refused: `: ${output.reason}`, looping: output.reason === "length" ? " until it was cut" : "" }[ending];
    const repeat = siblings.length > MOST_REPEAT_BUTTONS ? `repeat ${siblings.indexOf(sample) + 1} · ` : "";
    const origin = `${store.lengthOf(sample)} · ${repeat}${store.datasets[sample]}, row ${output.row}`;
    return make("article", [
      store.isComparison && make("h3.label", [make("b.side", "AB"[side]), nameOf(store.sides[side])]),
      siblings.length > 1 && make("div.repeats", [
        make("div.choices", siblings.length > MOST_REPEAT_BUTTONS
          ? this.answerButtons(siblings, sample)
          : siblings.map((sibling, repeat) => this.repeatButton(sibling, repeat, sibling === sample))),
        tally && make("span.quiet", tally),
      ]),
      make("div.facts", [
        make(`span.badge.${grade}`, reward ? `Reward ${reward}` : GRADE_WORDS[grade]),
        ENDING_WORDS[ending] && make(`span.badge.${ending}`, ENDING_WORDS[ending] + (detail ?? "")),
        make("span.quiet.origin", origin, { title: origin }),
        make("button.plain", "Copy", { title: "Copy the whole output", onclick: (event) => copy(output.text, event.target) }),
      ]),
      (gold || output.extracted !== null) && make("div.pair", [
        this.value("Extracted", output.extracted !== null && extracted),
        this.value("Gold", gold),
      ]),
      output.gradingError && make("p.note.no-grade", `This sample has no grade, since ${output.gradingError}. A resume tries it again.`),
      output.verdict && make("section.verdict", this.value("The judge's reply", verdict)),
      output.loopStart !== null && this.loopBar(output),
      thinkingEnd > 0 && this.thinking(output, passage, thinkingEnd),
      this.answer(output, passage),
    ]);
  }

  repeatButton(sample, repeat, chosen) {
    const { store } = this;
    const children = [make(`span.cell.${kindOf(store, sample)}`), store.shortAnswers[sample]];
    const label = `Repeat ${repeat + 1}: ${describe(store, sample)}`;
    return make("button.repeat", children, {
      title: label, ariaLabel: label, ariaPressed: chosen, tabIndex: -1, onclick: () => this.onChoose(sample),
    });
  }

  // Return a button for each answer, the most common first. It steps through the repeats that gave it.
  answerButtons(siblings, chosen) {
    const { store } = this;
    const byAnswer = Map.groupBy(siblings, (sample) => `${kindOf(store, sample)} ${store.shortAnswers[sample]}`);
    return [...byAnswer.values()].sort((one, other) => other.length - one.length).map((samples) => {
      const next = samples[(samples.indexOf(chosen) + 1) % samples.length];
      const button = this.repeatButton(next, siblings.indexOf(next), samples.includes(chosen));
      button.append(make("span.quiet", `×${samples.length}`));
      return button;
    });
  }

  // A grade depends on the exact characters, so these are always shown, beside any formula that they make.
  value(label, passage) {
    if (!passage) return make("div", [make("h3", label), make("div.value.quiet", "none recorded")]);
    const { text, matches, marked } = passage;
    const exact = make("div.value", new Passage(text, null, matches, marked).nodes());
    return make("div", [make("h3", label), make("div.both", [exact, passage.formula(`\\(${text}\\)`)])]);
  }

  loopBar({ text, loopStart }) {
    const share = (100 * loopStart) / text.length;
    const before = make("span.before");
    before.style.width = `${share}%`;
    const label = `The loop began ${Math.round(share)}% into the output. Go there`;
    return make("button.loop-bar", [make("span.track", before), label], {
      onclick: ({ currentTarget }) => this.goToLoop(currentTarget.parentNode),
    });
  }

  thinking(output, passage, end) {
    const body = make("div.text", this.segment(output, passage, 0, end));
    const matches = passage.matchesIn(0, end);
    const summary = make("summary", [
      make("h3", "Thinking"),
      make("span.quiet", counted(end, "character") + (output.answerStart === null ? ", never ended" : "")),
      matches && make("span.matches", `${grouped(matches)} found`),
    ]);
    const fold = make("details.thinking", [summary, body], { open: this.thinkingOpen });
    summary.onclick = () => (this.thinkingOpen = !fold.open);
    return fold;
  }

  answer(output, passage) {
    const { text, answerStart } = output;
    if (answerStart === null) {
      const tail = [text.length > TAIL_CHARACTERS && "…", ...new Passage(text, passage.formulas).nodes(Math.max(0, text.length - TAIL_CHARACTERS))];
      return make("section.tail", [make("h3", "No answer. The thinking stops at"), make("div.text", tail)]);
    }
    // Blank lines usually follow the thinking.
    const afterBlanks = answerStart + text.slice(answerStart).match(/^\n*/)[0].length;
    const start = this.isRaw || passage.matchesIn(answerStart, afterBlanks) ? answerStart : afterBlanks;
    const body = start < text.length ? this.segment(output, passage, start, text.length) : make("span.quiet", "Empty");
    return make("section.answer", [make("h3", "Answer"), make("div.text", body)]);
  }

  segment({ loopStart }, passage, start, end) {
    if (loopStart === null || loopStart < start || loopStart >= end) return passage.nodes(start, end);
    return [...passage.nodes(start, loopStart), make("div.loop", passage.nodes(loopStart, end))];
  }

  toggleThinking() {
    const folds = [...this.element.querySelectorAll(".thinking")];
    this.thinkingOpen = !folds.some((fold) => fold.open);
    for (const fold of folds) fold.open = this.thinkingOpen;
  }

  goToLoop(within = this.element) {
    reveal(within.querySelector(".loop"), "start");
  }

  // Outline the current match, and return its mark if it is drawn.
  markMatch() {
    const { record, place } = this.match;
    this.element.querySelector("mark.current")?.classList.remove("current");
    const mark = [...this.element.querySelectorAll("mark")].find(({ match }) => match.record === record && match.place === place);
    mark?.classList.add("current");
    return mark;
  }
}

function reveal(element, block) {
  const fold = element?.closest("details");
  if (fold) fold.open = true;
  element?.scrollIntoView({ block });
}

async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    button.textContent = "The browser blocked copying";
  }
}
