// The status view. It reads /metrics and /health once a second, and only while it can be seen.
import { request } from "./api.js";
import { clientSettings } from "./clients.js";
import { codeBlock } from "./clipboard.js";
import { byId, count, element, patch } from "./dom.js";
import { apiKey, askForKey, keepKey } from "./key.js";
import { models, stateOf } from "./models.js";
import { messageBox } from "./notices.js";

const RATE_SAMPLES = 4; // Rates are over the time between the first and last of so many.
const SAMPLES_PER_LISTING = 10; // Each request for the models is a line of the server's log.

let watch = null; // Aborted when the view is left.

/** Prometheus' text. Series of one name, such as those of several models, are added up. */
function parseMetrics(text) {
  const sums = {};
  for (const [, name, value] of text.matchAll(/^ingot_(\w+)(?:\{.*\})? (\S+)$/gm))
    sums[name] = (sums[name] ?? 0) + Number(value);
  return sums;
}

function bytes(amount) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(amount, 1)) / 10));
  return `${(amount / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function showFigures(first, now) {
  const seconds = (now.time - first.time) / 1000;
  const rate = (read) =>
    seconds ? `${count(Math.max(0, read(now) - read(first)) / seconds)} tokens/s` : "–";
  const computed = (sample) => sample.prompt_tokens_total - sample.cached_tokens_total;
  const held = now.cache_used_bytes + now.cache_idle_bytes;
  const replies = now.time_to_first_token_seconds_count;
  const hits = now.cached_tokens_total / (now.prompt_tokens_total || 1);
  const figures = [
    [
      "Generating",
      rate((sample) => sample.generated_tokens_total),
      `${count(now.generated_tokens_total)} tokens in all`,
    ],
    [
      "Reading prompts",
      rate(computed),
      `${count(now.prompt_tokens_total)} in all, ${count(100 * hits)}% cached`,
    ],
    ["Queue", `${count(now.requests_running)} running`, `${count(now.requests_waiting)} waiting`],
    [
      "First token",
      replies ? `${(now.time_to_first_token_seconds_sum / replies).toFixed(2)} s` : "–",
      `mean of ${count(replies)}`,
    ],
    [
      "Cache memory",
      `${bytes(held)} of ${bytes(now.cache_capacity_bytes)}`,
      [
        element("progress", { value: held, max: now.cache_capacity_bytes, "aria-label": "Cache memory" }),
        `${bytes(now.cache_used_bytes)} for running requests, ${bytes(now.cache_idle_bytes)} of earlier prompts`,
      ],
    ],
  ];
  patch(
    byId("figures"),
    figures.map(([name, value, note]) =>
      element("div", {}, [
        element("dt", {}, name),
        element("dd", { class: "value" }, value),
        element("dd", {}, note),
      ]),
    ),
  );
}

let shownClients = "";

function showModels() {
  patch(
    byId("model-rows"),
    models.list.map((model) => {
      const cells = [
        model.id.split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]),
        model.max_model_len ? `${count(model.max_model_len)} tokens` : "–",
        stateOf(model),
      ];
      return element(
        "tr",
        {},
        cells.map((cell) => element("td", {}, cell)),
      );
    }),
  );
  byId("key-note").hidden = !apiKey;
  const root = new URL(".", location).href.slice(0, -1);
  const clients = models.list.length ? clientSettings(root, models.choose(), Boolean(apiKey)) : [];
  if (String(clients) === shownClients) return; // Those that the reader has opened stay open.
  shownClients = String(clients);
  byId("clients").replaceChildren(
    ...clients.map(([name, kind, text], i) =>
      element("details", { open: i === 0 && "" }, [element("summary", {}, name), codeBlock(text, kind)]),
    ),
  );
}

function showProblem(error) {
  const actions = error?.code === "no_key" ? { "Enter the key": askForKey } : {};
  patch(byId("status-problem"), error ? [messageBox("fault", error.message, actions)] : []);
  for (const id of ["figures", "model-rows"]) byId(id).classList.toggle("stale", Boolean(error));
}

async function poll(signal) {
  const options = { signal, quiet: true };
  let samples = [];
  for (let round = 0; !signal.aborted; await new Promise((resolve) => setTimeout(resolve, 1000))) {
    if (document.hidden) continue;
    try {
      const metrics = parseMetrics(await (await request("metrics", options)).text());
      samples = [...samples, { ...metrics, time: performance.now() }].slice(-RATE_SAMPLES);
      showFigures(samples[0], samples.at(-1));
      const isLoading = models.list.some((model) => stateOf(model) === "loading");
      if (round++ % SAMPLES_PER_LISTING === 0 || isLoading) await models.refresh(options);
      await request("health", options);
      showProblem(null);
    } catch (error) {
      if (!signal.aborted) showProblem(error);
      [samples, round] = [[], 0];
      // Asking again without a key would only fill the log.
      for (const key = apiKey; error.code === "no_key" && key === apiKey && !signal.aborted; ) {
        await new Promise((resolve) => setTimeout(resolve, 200));
      }
    }
  }
}

export function watchStatus(isShown) {
  watch?.abort();
  watch = isShown ? new AbortController() : null;
  if (watch) poll(watch.signal);
}

models.addEventListener("change", showModels);
byId("forget-key").onclick = () => {
  keepKey("");
  showModels();
};
