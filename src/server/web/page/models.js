// The server's models. One that is listed without a `status` is loaded.
import { request } from "./api.js";

class Models extends EventTarget {
  list = [];

  async refresh(options) {
    const { data } = await (await request("v1/models", options)).json();
    const chatting = data.filter(({ task }) => !task); // The others embed or rerank.
    this.list = chatting.length ? chatting : data;
    this.dispatchEvent(new Event("change"));
  }

  /** The model that answers a chat which asks for `name`: that one, or else one that is loaded, or else the first. */
  choose(name) {
    return (
      this.list.find(({ id }) => id === name) ??
      this.list.find((model) => stateOf(model) === "loaded") ??
      this.list[0]
    );
  }

  /** Keeps the list fresh until `waiting` settles, since a request may have to wait for its model to load. */
  async watch(waiting) {
    const timer = setInterval(() => this.refresh({ quiet: true }).catch(() => {}), 1000);
    try {
      return await waiting;
    } finally {
      clearInterval(timer);
    }
  }
}

export const stateOf = (model) => model.status ?? "loaded";

export const models = new Models();
