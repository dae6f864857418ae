// Calling the JSON API.

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** A template tag that percent-encodes its values: path`jobs/${name}`. */
export function path(parts, ...values) {
  const encoded = (value) => encodeURIComponent(value).replaceAll("%40", "@");
  return String.raw({ raw: parts }, ...values.map(encoded));
}

/** The address with those of the parameters that are set. A list repeats its parameter. */
export function withQuery(address, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const query = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return query ? `${address}?${query}` : address;
}

export function get(address, parameters) {
  return call(withQuery(address, parameters));
}

export function send(address, body = {}, method = "POST") {
  return call(address, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

async function call(address, options) {
  const response = await fetch(`api/${address}`, options).catch(() => {
    throw new Refusal("The dashboard's server doesn't answer. Is the command that started it still running?");
  });
  const body = JSON.parse(await response.text(), exactly);
  if (!response.ok) throw new Refusal(body.message, response.status);
  return body;
}

// A JavaScript number holds whole numbers only up to 2^53.
function exactly(_, value, context) {
  if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
  if (!context) return `about ${value}: this browser can't read so large a number exactly`;
  return /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
}
