// Shows a question and its chosen sample, or one from each side.

const MOST_HIGHLIGHTS = 2000;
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
    if (request !== this.latestRequest) return;

    const group = store.groupOf(question);
    const sides = samples.map((sample, side) => this.side(question, side, sample, outputs[side], input.gold));
    this.element.replaceChildren(
      make("h2", [group.name, make("span.quiet", `question ${store.rows[question]}`)]),
      ...(group.note ? [make("p.note", group.note)] : []),
      ...(input.text || images.length ? [this.prompt(input.text, images)] : []),
      ...(input.columns.length ? [make("div.pair.columns", input.columns.map(([name, text]) => this.value(name, text)))] : []),
      make("div.sides", sides),
    );
    if (question !== this.question) this.element.scrollTop = 0;
    this.question = question;
    this.match = -1;
    this.element.ariaBusy = false;
  }

  async figure({ name, number, problem }) {
    if (number === null) return make("p.note", `The image ${name} is not shown: ${problem}.`);
    const image = make("img", [], { src: await this.store.image(number), alt: name });
    return make("button", image, { title: name, onclick: () => image.parentNode.classList.toggle("enlarged") });
  }

  prompt(text, images) {
    // The question comes last, after any examples.
    const split = text.length > 2 * LONG_PROMPT ? text.lastIndexOf("\n", text.length - LONG_PROMPT) + 1 : 0;
    const label = `The first ${counted(split, "character")}`;
    return make("section.prompt", [
      make("h3", "Prompt"),
      images.length && make("div.images", images),
      split && make("details", [make("summary", label), make("div.text", this.highlighted(text.slice(0, split)))]),
      make("div.text", this.highlighted(text.slice(split))),
    ]);
  }

  side(question, side, sample, output, gold) {
    const { store } = this;
    const [grade, ending] = [store.grades[sample], store.endings[sample]];
    const siblings = store.samplesOn(question, side);
    const reward = store.rewardOf(sample);
    const tally = reward
      ? `mean reward ${significant(store.meanOn(question, side))}`
      : grade !== "ungraded" && `${store.rightOn(question, side)} of ${siblings.length} right`;
    const thinkingEnd = output.answerStart ?? output.text.length;
    const detail = { refused: `: ${output.reason}`, looping: output.reason === "length" ? " until it was cut" : "" }[ending];
    return make("article", [
      store.isComparison && make("h3.label", [make("b.side", "AB"[side]), store.sides[side]]),
      siblings.length > 1 && make("div.repeats", [
        ...siblings.map((sibling, repeat) => this.repeatButton(sibling, repeat, sibling === sample)),
        tally && make("span.quiet", tally),
      ]),
      make("div.facts", [
        make(`span.badge.${grade}`, reward ? `Reward ${reward}` : GRADE_WORDS[grade]),
        ENDING_WORDS[ending] && make(`span.badge.${ending}`, ENDING_WORDS[ending] + (detail ?? "")),
        make("span.quiet", `${store.lengthOf(sample)} · ${store.datasets[sample]}, row ${output.row}`),
        make("span.spacer"),
        make("button.plain", "Copy", { title: "Copy the whole output", onclick: (event) => copy(output.text, event.target) }),
      ]),
      (gold !== null || output.extracted !== null) && make("div.pair", [
        this.value("Extracted", output.extracted),
        this.value("Gold", gold),
      ]),
      output.gradingError && make("p.note.no-grade", `This sample has no grade, since ${output.gradingError}. A resume tries it again.`),
      output.verdict && make("section.verdict", this.value("The judge's reply", output.verdict)),
      output.loopStart !== null && this.loopBar(output),
      thinkingEnd > 0 && this.thinking(output, thinkingEnd),
      this.answer(output),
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

  value(label, text) {
    const shown = text === null ? make("div.value.quiet", "none recorded") : make("div.value", this.highlighted(text));
    return make("div", [make("h3", label), shown]);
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

  thinking(output, end) {
    const body = make("div.text", this.segment(output, 0, end));
    const matches = body.querySelectorAll("mark").length;
    const summary = make("summary", [
      make("h3", "Thinking"),
      make("span.quiet", counted(end, "character") + (output.answerStart === null ? ", never ended" : "")),
      matches && make("span.matches", `${grouped(matches)}${matches < MOST_HIGHLIGHTS ? "" : "+"} found`),
    ]);
    const fold = make("details.thinking", [summary, body], { open: this.thinkingOpen });
    summary.onclick = () => (this.thinkingOpen = !fold.open);
    return fold;
  }

  answer(output) {
    const { text, answerStart } = output;
    if (answerStart === null) {
      const tail = text.length > TAIL_CHARACTERS ? `…${text.slice(-TAIL_CHARACTERS)}` : text;
      return make("section.tail", [make("h3", "No answer. The thinking stops at"), make("div.text", tail)]);
    }
    const body = answerStart < text.length ? this.segment(output, answerStart, text.length) : make("span.quiet", "Empty");
    return make("section.answer", [make("h3", "Answer"), make("div.text", body)]);
  }

  segment({ text, loopStart }, start, end) {
    if (loopStart === null || loopStart < start || loopStart >= end) return this.highlighted(text.slice(start, end));
    return [...this.highlighted(text.slice(start, loopStart)), make("div.loop", this.highlighted(text.slice(loopStart, end)))];
  }

  highlighted(text) {
    const parts = [];
    let done = 0;
    for (const match of this.pattern ? text.matchAll(this.pattern) : []) {
      if (parts.length >= 2 * MOST_HIGHLIGHTS) break;
      parts.push(text.slice(done, match.index), make("mark", match[0]));
      done = match.index + match[0].length;
    }
    return [...parts, text.slice(done)];
  }

  toggleThinking() {
    const folds = [...this.element.querySelectorAll(".thinking")];
    this.thinkingOpen = !folds.some((fold) => fold.open);
    for (const fold of folds) fold.open = this.thinkingOpen;
  }

  goToLoop(within = this.element) {
    reveal(within.querySelector(".loop"), "start");
  }

  goToMatch(step) {
    const matches = [...this.element.querySelectorAll("mark")];
    if (!matches.length) return;
    matches[this.match]?.classList.remove("current");
    this.match = (Math.max(this.match + step, -1) + matches.length) % matches.length;
    matches[this.match].classList.add("current");
    reveal(matches[this.match], "center");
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
