// What a chat is, in memory, in the browser's storage and in an exported file.

export const VERSION = 1;
const FILE_FORMAT = "puna-chats";

export const SAMPLING = ["temperature", "top_p", "top_k", "min_p", "repeat_penalty", "max_tokens", "seed"];
const TIMINGS = ["prompt_n", "cache_n", "prompt_per_second", "predicted_n", "predicted_per_second"];

export class NewerVersion extends Error {}

// `crypto.randomUUID` is missing on plain HTTP.
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

/** An empty chat with another's settings. */
export function newChat({ model = "", system = "", sampling = {} } = {}) {
  const id = newId();
  return {
    version: VERSION,
    id,
    title: "",
    updated: Date.now(),
    model,
    system,
    sampling: { ...sampling },
    messages: [],
  };
}

export const titleOf = (chat) => chat.title || "New chat";

export const knownTimings = (timings) => numbers(timings, TIMINGS);

function numbers(record, names) {
  return Object.fromEntries(
    names.filter((name) => Number.isFinite(record?.[name])).map((name) => [name, record[name]]),
  );
}

function check(holds, fault) {
  if (!holds) throw new Error(fault);
}

function checkVersion(record) {
  check(Number.isInteger(record?.version) && record.version > 0, "it has no version");
  if (record.version > VERSION) throw new NewerVersion(`it has version ${record.version}, from a newer Puna`);
}

function texts(record, names) {
  const given = names.filter((name) => record[name] !== undefined);
  for (const name of given) check(typeof record[name] === "string", `"${name}" is not text`);
  return Object.fromEntries(given.map((name) => [name, record[name]]));
}

/** A chat from parsed JSON, or an error that says what is wrong with it. */
export function readChat(record) {
  checkVersion(record);
  check(typeof record.id === "string" && /^[\w-]{1,64}$/.test(record.id), "a chat has no valid id");
  check(Number.isFinite(record.updated), "a chat has no time");
  check(Array.isArray(record.messages), "a chat has no list of messages");
  return {
    ...newChat({ sampling: numbers(record.sampling, SAMPLING) }),
    ...texts(record, ["id", "title", "model", "system"]),
    updated: record.updated,
    messages: record.messages.map(readMessage),
  };
}

function readMessage(record) {
  check(["user", "assistant"].includes(record?.role), "a message is from neither the user nor the assistant");
  check(record.content !== undefined, "a message has no content");
  const message = texts(record, ["role", "content", "reasoning", "model", "ending", "error"]);
  return record.timings ? { ...message, timings: knownTimings(record.timings) } : message;
}

/** `unreadable` maps storage keys to the raw text of entries that could not be read as chats. */
export function writeFile(chats, unreadable) {
  return JSON.stringify({ format: FILE_FORMAT, version: VERSION, chats, unreadable }, null, 2);
}

export function readFile(text) {
  const file = JSON.parse(text);
  check(file?.format === FILE_FORMAT, "it is not an export of Puna's chats");
  checkVersion(file);
  check(Array.isArray(file.chats), "it has no list of chats");
  return file.chats.map(readChat);
}
