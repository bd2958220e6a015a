// Parses the node's server-sent events. EventSource cannot send the CSRF header, and it hides heartbeats and ids that
// come without an event.

/** @typedef {{id?: string, event?: string, data?: string}} Message */

/** Returns a function that takes each chunk of the stream and returns the messages that it completes. */
export function messageReader() {
  let rest = "";
  /** @param {string} piece @returns {Message[]} */
  return (piece) => {
    const blocks = (rest + piece).split("\n\n");
    rest = blocks.pop() ?? "";
    return blocks.map((block) => {
      const fields = block.split("\n").map((line) => /^(id|event|data): ?(.*)$/s.exec(line)?.slice(1));
      return Object.fromEntries(fields.filter((field) => field !== undefined));
    });
  };
}
