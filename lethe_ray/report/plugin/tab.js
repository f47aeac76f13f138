// TensorBoard's tab: it asks the server for updates of the chosen sweep, and hands them to that sweep's view.

const POLL_MILLISECONDS = 3000;

class Tab {
  constructor() {
    Object.assign(this, { location: "", sweeps: new Map(), timer: null, requests: 0 });
    this.chooser = element("label");
    this.status = element("span", { className: "status quiet", role: "status" }, "Reading the records…");
    document.body.className = "pareto";
    document.body.append(element("header", {}, this.chooser, this.status));
    new MutationObserver(() => this.draw()).observe(parent.document.body, { attributeFilter: ["class"] });
    this.draw();
  }

  draw() {
    const theme = parent.document.body.classList.contains("dark-mode") ? "dark" : "light";
    document.body.dataset.theme = document.documentElement.style.colorScheme = theme;
    for (const [location, { view }] of this.sweeps) view.host.hidden = location !== this.location;
    const sweep = this.sweeps.get(this.location);
    if (sweep && (sweep.view.data !== sweep.data || sweep.view.theme !== theme)) sweep.view.show(sweep.data, theme);
  }

  choose(location) {
    this.location = location;
    this.say(["Reading the records…"], false);
    this.draw();
    this.poll();
  }

  say(sentences, troubled) {
    this.status.textContent = sentences.join(" ");
    this.status.classList.toggle("problem", troubled);
  }

  async poll() {
    clearTimeout(this.timer);
    const [request, began] = [++this.requests, performance.now()];
    let hurry = false;
    // TensorBoard hides this frame while another tab is open, and nobody should pay for listings then.
    if (document.hidden || (frameElement && getComputedStyle(frameElement).visibility === "hidden")) {
      this.timer = setTimeout(() => this.poll(), 300);
      return;
    }
    try {
      const version = this.sweeps.get(this.location)?.version ?? "";
      const query = new URLSearchParams({ location: this.location, version });
      const response = await fetch(`sweep?${query}`);
      if (!response.ok) throw new Error(`status ${response.status}`);
      const update = await response.json();
      if (request !== this.requests) return; // another sweep was chosen meanwhile
      this.receive(update);
      hurry = update.unread > 0 && update.data !== null;
    } catch (error) {
      if (request !== this.requests) return;
      this.say([`The view may be out of date: TensorBoard did not answer (${error.message}).`], true);
    }
    const pause = Math.min(Math.max(POLL_MILLISECONDS, 3 * (performance.now() - began)), 5 * POLL_MILLISECONDS);
    this.timer = setTimeout(() => this.poll(), hurry ? 0 : pause);
  }

  receive({ sweeps, location, version, unread, problems, data }) {
    this.location = location ?? "";
    refill(this.chooser, [sweeps, location], () =>
      sweeps.length > 1
        ? ["Sweep", dropdown("sweep", sweeps, location, (one) => this.choose(one))]
        : sweeps.map(([, name]) => element("b", {}, name)),
    );
    const reading = unread > 0 ? [`The front is not final: ${counted(unread, "record")} still to read.`] : [];
    this.say([...reading, ...problems], problems.length > 0);
    if (data !== null) {
      const view = this.sweeps.get(location)?.view ?? new ParetoView(document.body.appendChild(element("main")));
      this.sweeps.set(location, { view, version, data });
    }
    this.draw();
  }
}

// TensorBoard calls this in a frame whose base address is the plugin's own.
export async function render() {
  const load = (tag, properties) =>
    new Promise((onload, onerror) => document.head.append(element(tag, { ...properties, onload, onerror })));
  await Promise.all([load("link", { rel: "stylesheet", href: "style.css" }), load("script", { src: "bokeh.js" })]);
  new Tab().poll();
}
