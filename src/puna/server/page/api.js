// The server's routes. Paths are relative, so that the page works under a proxy's prefix.

import { askForKey, authorization } from "./key.js";

export async function chatModels() {
  const { data } = await (await request("v1/models")).json();
  return data.filter((model) => model.capabilities.includes("completion")).map((model) => model.id);
}

export async function defaultSampling(model) {
  const props = await (await request(`props?${new URLSearchParams({ model })}`)).json();
  return props.default_generation_settings.params;
}

/** The chunks of a reply, as they arrive. */
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, timings_per_token: true });
  const response = await request("v1/chat/completions", { method: "POST", body, signal });
  for await (const line of lines(response.body)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") continue;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new Error(chunk.error.message);
    yield chunk;
  }
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(failure("The connection broke before the reply ended."));
  let partial = "";
  for (let piece = await read(); !piece.done; piece = await read()) {
    const whole = (partial + piece.value).split("\n");
    partial = whole.pop();
    yield* whole;
  }
}

async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json", ...authorization() };
  const response = await fetch(path, { ...options, headers }).catch(failure("The server cannot be reached."));
  if (response.ok) return response;
  if (response.status === 401) {
    if (await askForKey()) return request(path, options);
    throw new Error("This server needs an API key.");
  }
  // A proxy's error may not be JSON.
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered ${response.status} ${response.statusText}`;
  const wait = response.headers.get("Retry-After");
  throw new Error(wait ? `${message} (try again in ${wait} s)` : message);
}

const failure = (message) => (cause) => {
  throw new Error(message, { cause });
};
