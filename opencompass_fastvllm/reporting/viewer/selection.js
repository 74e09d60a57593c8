// Filters the samples and sorts their questions.

const FACETS = {
  flip: ["gained", "lost"],
  grade: ["right", "wrong", "rewarded", "ungraded"],
  ending: ["finished", "cut", "looping", "forced", "refused", "unknown"],
};

// Return the rows and samples that pass. `filters` has a set of values for each facet, and an empty set passes all.
function select(store, filters) {
  const { group, found } = filters;
  const first = group === null ? 0 : store.groupStarts[group];
  const end = store.groupStarts[group === null ? store.groups.length : group + 1];
  const passing = new Uint8Array(store.grades.length);
  const counts = Object.fromEntries(Object.values(FACETS).flat().map((value) => [value, 0]));
  const allows = (facet, value) => !filters[facet].size || filters[facet].has(value);
  const rows = [];
  let samples = 0;

  for (let question = first; question < end; question++) {
    const flip = store.isComparison ? store.flipOf(question) : null;
    const inQuestion = !found || found[store.questionRecord(question)];
    const byFlip = allows("flip", flip);
    const row = { question, longest: null, shortest: null };
    let passesOtherFacets = false;
    for (let sample = store.firstSample(question); sample < store.firstSample(question + 1); sample++) {
      if (!inQuestion && !found[store.sampleRecord(question, sample)]) continue;
      const [grade, ending] = [store.grades[sample], store.endings[sample]];
      const [byGrade, byEnding] = [allows("grade", grade), allows("ending", ending)];
      // A chip counts what pressing it would show, so its own facet is ignored.
      if (byFlip && byEnding) counts[grade]++;
      if (byFlip && byGrade) counts[ending]++;
      passesOtherFacets ||= byGrade && byEnding;
      if (!(byFlip && byGrade && byEnding)) continue;
      passing[sample] = 1;
      samples++;
      const length = store.lengths[sample];
      if (row.longest === null || length > store.lengths[row.longest]) row.longest = sample;
      if (row.shortest === null || length < store.lengths[row.shortest]) row.shortest = sample;
    }
    if (flip && passesOtherFacets) counts[flip]++;
    if (row.longest !== null) rows.push(row);
  }
  return { rows: sorted(store, rows, filters.order), passing, counts, samples };
}

function sorted(store, rows, order) {
  const key = {
    longest: (row) => -store.lengths[row.longest],
    shortest: (row) => store.lengths[row.shortest],
    hardest: (row) => store.meanOn(row.question, store.sides.length - 1),
  }[order];
  if (!key) return rows;
  for (const row of rows) row.key = key(row);
  return rows.sort((one, other) => one.key - other.key);
}
