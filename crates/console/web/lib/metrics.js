// Reads Prometheus's text format, as the node writes it at /metrics.

/** @typedef {Record<string, string>} Labels */

export class Metrics {
  /** @param {string} text */
  constructor(text) {
    /** @type {Map<string, {labels: Labels, value: number}[]>} */
    this.families = new Map();
    this.at = Date.now();
    for (const [, name = "", pairs = "", value] of text.matchAll(/^menshen_(\w+)(?:\{([^\n]*)\})? (\S+)$/gm)) {
      /** @type {Labels} */
      const labels = {};
      for (const [, label = "", escaped = ""] of pairs.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)) {
        labels[label] = escaped.replace(/\\(.)/g, (_, letter) => (letter === "n" ? "\n" : letter));
      }
      if (!this.families.has(name)) this.families.set(name, []);
      this.families.get(name)?.push({ labels, value: Number(value) });
    }
  }

  /** @param {string} name @param {Labels} wanted */
  series(name, wanted = {}) {
    const pairs = Object.entries(wanted);
    return (this.families.get(name) ?? []).filter(({ labels }) => pairs.every(([key, is]) => labels[key] === is));
  }

  /** @param {string} name @param {Labels} [wanted] */
  sum(name, wanted) {
    return this.series(name, wanted).reduce((total, { value }) => total + value, 0);
  }

  /**
   * The upper bound, in milliseconds, of the histogram bucket that holds the quantile `share`.
   * @param {string} name @param {number} share @param {Labels} wanted
   */
  within(name, share, wanted) {
    const enough = share * this.sum(`${name}_count`, wanted);
    const bucket = this.series(`${name}_bucket`, wanted).find(({ value }) => value >= enough);
    return Number(bucket?.labels.le) * 1000;
  }
}
