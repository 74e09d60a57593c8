// Reads what packing.py wrote. Questions and samples are referred to by their index in the page.

const KEPT_BLOCKS = 24;

async function blockText(id) {
  // A block is complete once the browser has read past it.
  while (document.readyState === "loading" && !byId(id)?.nextSibling) {
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  if (!byId(id)) throw new Error("part of it is missing");
  return byId(id).textContent;
}

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

async function unpack(id) {
  const inflater = new DecompressionStream("gzip");
  const packed = new Response(fromBase64(await blockText(id)));
  return new Response(packed.body.pipeThrough(inflater)).json();
}

class Store {
  constructor(contents) {
    Object.assign(this, contents);
    this.isComparison = this.sides.length > 1;
    this.groupStarts = startsOf(this.groups.map((group) => group.size));
    this.chunkStarts = startsOf(this.chunkSizes);
    this.sideStarts = startsOf(this.sideSizes);
    // Unmodified OpenCompass stores no token counts, and two units cannot be sorted together.
    this.lengths = this.tokens.includes(null) ? this.characters : this.tokens;
    this.blocks = new Map();
    this.hasManyModels = !this.isComparison && this.groups.some((group) => group.name !== group.model && group.model !== this.groups[0].model);
  }

  firstSample(question, side = 0) {
    return this.sideStarts[question * this.sides.length + side];
  }

  samplesOn(question, side) {
    return range(this.firstSample(question, side), this.firstSample(question, side + 1));
  }

  questionOf(sample) {
    return Math.floor(bisect(sample, this.sideStarts) / this.sides.length);
  }

  sideOf(sample) {
    return bisect(sample, this.sideStarts) % this.sides.length;
  }

  groupOf(question) {
    return this.groups[bisect(question, this.groupStarts)];
  }

  // Return a sample's model, dataset, question and repeat, as strings.
  identityOf(sample) {
    const [question, side] = [this.questionOf(sample), this.sideOf(sample)];
    const [dataset, id] = [this.datasets[sample], this.questionIds[sample]];
    // Counted within the dataset, since merging in another one shifts the grid's columns.
    const earlier = range(this.firstSample(question, side), sample).filter(
      (other) => this.datasets[other] === dataset && this.questionIds[other] === id,
    );
    const model = this.isComparison ? this.sides[side] : this.groupOf(question).model;
    return { model, dataset, question: id, repeat: String(earlier.length) };
  }

  samplesWith({ model, dataset, question, repeat }) {
    return range(0, this.questionIds.length).filter((sample) => {
      if (this.questionIds[sample] !== question || this.datasets[sample] !== dataset) return false;
      const identity = this.identityOf(sample);
      return identity.model === model && identity.repeat === repeat;
    });
  }

  rightOn(question, side) {
    return this.samplesOn(question, side).filter((sample) => this.grades[sample] === "right").length;
  }

  // Return what a sample counts as: its reward, or else 1 if it is right.
  countsAs(sample) {
    return this.rewards?.[sample] ?? Number(this.grades[sample] === "right");
  }

  rewardOf(sample) {
    const isKnown = this.rewards?.[sample] != null && this.grades[sample] !== "ungraded";
    return isKnown ? significant(this.rewards[sample]) : "";
  }

  // Return where a reward lies between the lowest and the highest on the page, from 0 to 1.
  rankOf(sample) {
    this.rewardRange ??= this.rewards.reduce(
      ([low, high], reward) => [Math.min(low, reward ?? low), Math.max(high, reward ?? high)], [Infinity, -Infinity],
    );
    const [low, high] = this.rewardRange;
    return high > low ? (this.rewards[sample] - low) / (high - low) : 0.5;
  }

  meanOn(question, side) {
    const samples = this.samplesOn(question, side);
    return samples.reduce((sum, sample) => sum + this.countsAs(sample), 0) / samples.length;
  }

  flipOf(question) {
    return this.meanOn(question, 1) > this.meanOn(question, 0) ? "gained" : "lost";
  }

  lengthOf(sample) {
    const tokens = this.tokens[sample];
    return tokens === null ? counted(this.characters[sample], "character") : counted(tokens, "token");
  }

  questionRecord(question) {
    return question + this.firstSample(question);
  }

  sampleRecord(question, sample) {
    return question + 1 + sample;
  }

  // Return a block's contents. Those that were used last are kept.
  block(id) {
    const contents = this.blocks.get(id) ?? unpack(id);
    this.blocks.delete(id);
    this.blocks.set(id, contents);
    if (this.blocks.size > KEPT_BLOCKS) this.blocks.delete(this.blocks.keys().next().value);
    return contents;
  }

  async record(number) {
    const chunk = bisect(number, this.chunkStarts);
    return (await this.block(`chunk-${chunk}`))[number - this.chunkStarts[chunk]];
  }

  // Return the formulas of a chunk, or of the titles.
  async formulas(chunk) {
    return { pattern: new RegExp(this.formulaPattern, "g"), mathml: await this.block(`formulas-${chunk}`) };
  }

  formulasOf(record) {
    return this.formulas(bisect(record, this.chunkStarts));
  }

  async image(number) {
    return `data:image/jpeg;base64,${await blockText(`image-${number}`)}`;
  }

  // Count each record's matches, and yield the share that has been searched after each chunk.
  async *search(pattern, counts) {
    for (let chunk = 0; chunk < this.chunkSizes.length; chunk++) {
      (await unpack(`chunk-${chunk}`)).forEach((record, index) => {
        for (const text of textsOf(record)) counts[this.chunkStarts[chunk] + index] += text.match(pattern)?.length ?? 0;
      });
      yield (chunk + 1) / this.chunkSizes.length;
    }
  }
}
