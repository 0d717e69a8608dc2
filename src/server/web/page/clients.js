// What to paste into common clients. They follow "Agents and front ends" in docs/server.md.

const quoted = JSON.stringify; // Good for Python and TOML too.
const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** Each as `[client, kind of text, text]`. `root` is the server's URL, without a last slash. */
export function clientSettings(root, { id, max_model_len: context = 32768 }, needsKey) {
  const base = `${root}/v1`;
  const key = needsKey ? "KEY" : "none";
  const question = { model: id, messages: [{ role: "user", content: "Hello" }] };
  const opencode = {
    npm: "@ai-sdk/openai-compatible",
    options: { baseURL: base, apiKey: key },
    models: { [id]: { limit: { context, output: Math.min(8192, Math.floor(context / 4)) } } },
  };
  return [
    [
      "Cline, Open WebUI and other OpenAI clients",
      "settings",
      `Base URL  ${base}\nAPI key   ${key}\nModel     ${id}\nContext   ${context}`,
    ],
    [
      "curl",
      "sh",
      [
        `curl ${shellWord(`${base}/chat/completions`)}`,
        ...(needsKey ? ["-H 'Authorization: Bearer KEY'"] : []),
        `-d ${shellWord(JSON.stringify(question))}`,
      ].join(" \\\n  "),
    ],
    [
      "Python",
      "python",
      `from openai import OpenAI

client = OpenAI(base_url=${quoted(base)}, api_key=${quoted(key)})
reply = client.chat.completions.create(
    model=${quoted(id)},
    messages=[{"role": "user", "content": "Hello"}],
)
print(reply.choices[0].message.content)`,
    ],
    [
      "Claude Code",
      "sh",
      `ANTHROPIC_BASE_URL=${shellWord(root)} ANTHROPIC_AUTH_TOKEN=${key} \\
  ANTHROPIC_MODEL=${shellWord(id)} claude`,
    ],
    [
      "Codex",
      "~/.codex/config.toml",
      `model = ${quoted(id)}
model_provider = "ingot"
model_context_window = ${context}
web_search = "disabled"

[model_providers.ingot]
name = "ingot"
base_url = ${quoted(base)}
wire_api = "responses"${needsKey ? '\nenv_key = "INGOT_API_KEY"' : ""}`,
    ],
    ["opencode", "opencode.json", JSON.stringify({ provider: { ingot: opencode } }, null, 2)],
    [
      "aider",
      "sh",
      `OPENAI_API_BASE=${shellWord(base)} OPENAI_API_KEY=${key} \\
  aider --model ${shellWord(`openai/${id}`)}`,
    ],
  ];
}
