// A review's decisions, by image ID. Each is { version, time, correction }, and a later one replaces an earlier one.
// The version is a round, of which 0 is the original, or CORRECTED, or null if the image is undecided.

export const CORRECTED = "corrected";
const UNDECIDED = { version: null, time: -1, correction: null };

/** Returns the [id, decision] pairs of `labels/decisions.json`. */
export function parseDecisions({ rounds, times, corrections }) {
  const [versions, timesById, checksums] = [rounds, times, corrections].map((object) => new Map(Object.entries(object)));
  return [...new Set([...versions.keys(), ...timesById.keys()])].map((id) => [
    id,
    { version: versions.get(id) ?? null, time: timesById.get(id) ?? 0, correction: checksums.get(id) ?? null },
  ]);
}

export class Decisions {
  #byId = new Map();

  get(id) {
    return this.#byId.get(id) ?? UNDECIDED;
  }

  merge(pairs) {
    for (const [id, decision] of pairs) {
      if (decision.time > this.get(id).time) this.#byId.set(id, { ...this.get(id), ...decision });
    }
  }

  getState(id) {
    const { version } = this.get(id);
    return version === null ? "undecided" : version === CORRECTED ? "corrected" : version === 0 ? "rejected" : "accepted";
  }

  formatState(id) {
    const labels = { undecided: "Undecided", corrected: "Corrected", rejected: "Rejected" };
    return labels[this.getState(id)] ?? `Accepted round ${this.get(id).version}`;
  }
}
