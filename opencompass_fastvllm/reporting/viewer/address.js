// Writes and reads the URL fragment that names the chosen sample, or one from each side.
// It holds identities and no positions, so it outlives a filter, a new order and a run that grows.

const NO_SAMPLE = "#sample";
const IDENTITY = ["model", "dataset", "question", "repeat"];

function addressOf(store, samples) {
  const fields = samples.flatMap((sample) => {
    const identity = store.identityOf(sample);
    return IDENTITY.map((field) => [field, identity[field]]);
  });
  return `${NO_SAMPLE}?${new URLSearchParams(fields)}`;
}

// Return the samples that an address names, one for each side, or null if the page lacks any.
function samplesAt(store, address) {
  const fields = new URLSearchParams(address.slice(NO_SAMPLE.length));
  if (IDENTITY.some((field) => fields.getAll(field).length !== store.sides.length)) return null;
  const matches = store.sides.map((_, side) =>
    store.samplesWith(Object.fromEntries(IDENTITY.map((field) => [field, fields.getAll(field)[side]]))),
  );
  if (matches.some((found) => found.length !== 1)) return null;
  // Sorted, since the address may come from a comparison with A and B exchanged.
  const samples = matches.flat().sort((one, other) => one - other);
  const question = store.questionOf(samples[0]);
  return samples.every((sample, side) => store.samplesOn(question, side).includes(sample)) ? samples : null;
}
