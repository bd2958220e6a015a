// Server-sent events as the node writes them. EventSource cannot send the session's header, and it hides
// both heartbeats and an id that has no event.

/** @typedef {{id?: string, event?: string, data?: string}} Message */

/** Returns a function that takes each piece of the stream, and gives the messages that it completes. */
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
