// Lets tests that run side by side share a clock, which must not jump while any of them has a payment under way.
export class Lockstep {
  #clock;
  #members;
  #waiting = [];

  constructor(clock, members) {
    this.#clock = clock;
    this.#members = members;
  }

  /** Waits until every member has asked for the same, and then puts the clock forward once. */
  pass(ms) {
    return new Promise((resolve) => {
      this.#waiting.push({ ms, resolve });
      this.#passIfAllWait();
    });
  }

  /** A member that has ended, or failed, is no longer waited for. */
  leave() {
    this.#members--;
    this.#passIfAllWait();
  }

  #passIfAllWait() {
    if (this.#waiting.length === 0 || this.#waiting.length < this.#members) return;
    this.#clock.pass(this.#waiting[0].ms);
    this.#waiting.splice(0).forEach(({ resolve }) => resolve());
  }
}
