// Shows a Screen of display.py, and sends it what the user does. charts.js and tables.js are put before this.

const SETTLE_MS = 250;
const PATIENCE_MS = 10000;
const DRAWN = ".gk-chart, .gk-table";
const WORKING = '<span class="gk-working"><progress></progress>Working</span>';
const RETRY = `<button data-send='{"do": "retry"}'>Retry</button>`;

const lost = (why) => `<span class="gk-failed gk-lost">${why} This may be out of date.</span> ${RETRY}`;
const release = (holder) => (holder.chart ? holder.chart.finalize() : holder.grid?.destroy(true));
const blobUrl = (content, type) => URL.createObjectURL(new Blob([content], { type }));

function settled(action) {
  let timer;
  return (...values) => {
    clearTimeout(timer);
    timer = setTimeout(action, SETTLE_MS, ...values);
  };
}

// Charts hold the site's wall clock as if it were the browser's, so that is what goes back.
function wallClock(value) {
  const moment = new Date(value);
  return { time: new Date(moment - moment.getTimezoneOffset() * 60000).toISOString().slice(0, 23) };
}

function onPick({ view, spec, vgSpec }, action) {
  if (!vgSpec.signals?.some((signal) => signal.name === "pick")) return;
  const times = [...nodesOf(spec)].filter((node) => node.type === "temporal").map((node) => node.field);
  const listener = (_name, selection) => {
    const { vlPoint, ...picked } = selection ?? {};
    for (const [field, values] of Object.entries(picked)) {
      const plain = times.includes(field) ? values.map(wallClock) : values;
      picked[field] = vlPoint ? plain[0] : plain;
    }
    action(picked);
  };
  view.addSignalListener("pick", settled(listener));
}

// Makes `old` like `fresh` in place, so that focus, open menus, unsent typing, tables and charts survive.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName || !old.attributes || old.dataset.key !== fresh.dataset.key) return old.replaceWith(fresh);
  if (old.grid) return showPage(old, fresh);
  const isChart = old.matches(".gk-chart");
  if (isChart && old.dataset.picked && !fresh.dataset.picked) old.drawn = null; // which clears its brush
  const { value, checked } = fresh;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !["style", "hidden", "open"].includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  if (isChart) return old.firstChild.replaceWith(fresh.firstChild);
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((child, place) => (before[place] ? morph(before[place], child) : old.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
  const typing = old.edited && old === document.activeElement;
  if (old.matches("input, select") && !old.matches(".gk-several [type=search]") && !typing) {
    const selected = old === document.activeElement && old.selectionEnd > old.selectionStart;
    Object.assign(old, { value, checked });
    if (selected) old.select(); // or what is typed next would be added to it
  }
}

function fieldsOf(input) {
  if (input.type === "range") return [input.valueAsNumber];
  const fields = input.closest(".gk-control").querySelectorAll("select, [type=text], [type=date], input:checked");
  return [...fields].map((field) => field.value);
}

function openMenu(button) {
  const [menu, { left, bottom }] = [button.nextElementSibling, button.getBoundingClientRect()];
  menu.style.left = 0;
  menu.showPopover();
  menu.style.left = `${Math.max(0, Math.min(left, innerWidth - menu.offsetWidth - 16))}px`;
  menu.style.top = `${Math.min(bottom + 2, innerHeight - menu.offsetHeight)}px`;
}

class ScreenView {
  unanswered = 0; // messages
  drawing = 0; // redraws that are under way or queued
  queue = Promise.resolve();
  connected = true;
  events = {
    "change:html": () => this.redraw(),
    "change:detail": () => this.inTurn(() => this.showDetail()),
    "change:status": () => this.showStatus(),
    "msg:custom": (message, buffers) => this.receive(message, buffers),
  };

  constructor(screen, parent, load) {
    Object.assign(this, { screen, load, el: addDiv(parent, "gk-view") });
    for (const name of ["status", "body", "detail"]) this[name] = addDiv(this.el, `gk-${name}`);
    for (const type of ["click", "keydown", "input", "change"]) {
      for (const area of [this.status, this.body]) area.addEventListener(type, (event) => this[type](event));
    }
    screen.on(this.events);
    this.sight = new IntersectionObserver((entries) => this.tellPlace(entries.at(-1).isIntersecting));
    this.sight.observe(this.el);
    this.ticking = setInterval(() => this.showStatus(), 500);
    this.redraw();
    this.inTurn(() => this.showDetail());
  }

  close() {
    if (this.screen.comm_live) this.screen.send({ do: "sight", place: "gone" });
    this.screen.off(this.events);
    this.barCell?.classList.remove("gk-sticks");
    this.barCell?.closest(".jp-Notebook")?.classList.remove("gk-unanswered");
    this.sight.disconnect();
    clearInterval(this.ticking);
    this.opened?.close();
    this.body.querySelectorAll(DRAWN).forEach(release);
    this.el.remove();
  }

  tellPlace(visible) {
    this.visible = visible;
    if (this.screen.comm_live) this.screen.send({ do: "sight", place: visible ? "visible" : "hidden" });
  }

  send(message) {
    if (!this.unanswered++) this.askedAt = Date.now();
    this.wantsFile ||= ["export", "export_table", "share"].includes(message.do); // another view of this screen may not
    this.lastSent = message.do;
    this.screen.send(message);
    this.showStatus();
  }

  receive({ answers, file }, [content] = []) {
    if (answers && answers !== "sight") this.unanswered = Math.max(this.unanswered - 1, 0);
    if (file && this.wantsFile) {
      const link = Object.assign(document.createElement("a"), { href: blobUrl(content), download: file });
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60000);
      this.wantsFile = false;
    }
    this.showStatus();
  }

  retry() {
    if (!this.connected) return this.screen.widget_manager.kernel?.reconnect();
    this.unanswered = 0;
    for (const table of this.body.querySelectorAll(".gk-table")) delete table.dataset.key; // its last request may be lost
    this.redraw();
    this.tellPlace(this.visible);
    this.send({ do: "retry" });
  }

  showStatus() {
    const { comm_live: alive, widget_manager: manager } = this.screen;
    const wasConnected = this.connected;
    this.connected = alive && (manager.kernel?.connectionStatus ?? "connected") === "connected";
    if (this.connected && !wasConnected) return this.retry();
    let html = this.screen.get("status") || (this.drawing ? WORKING : "");
    if (this.unanswered) html = Date.now() - this.askedAt > PATIENCE_MS ? lost("The kernel is not answering.") : WORKING;
    if (!this.connected) html = lost("The kernel is out of reach. If it was restarted, run the cells again.");
    if (html !== this.said) this.status.innerHTML = this.said = html;
    // Until the bar is answered, every panel is out of date. A class, since :has() would search the whole notebook.
    this.barCell?.closest(".jp-Notebook")?.classList.toggle("gk-unanswered", this.unanswered > 0);
  }

  inTurn(task) {
    this.queue = this.queue.then(task).catch((error) => {
      this.body.innerHTML = lost("This could not be drawn.");
      console.error(error);
    });
  }

  redraw() {
    this.drawing++;
    this.showStatus();
    this.inTurn(() => this.drawing === 1 && this.draw()); // or a later redraw is waiting
    this.inTurn(() => this.drawing-- && this.showStatus());
  }

  async draw() {
    const html = this.screen.get("html");
    const [grids] = await Promise.all([html.includes("data-grid") && this.load("datatables"), html.includes("gk-chart") && this.load("vega")]);
    const before = this.body.querySelectorAll(DRAWN);
    this.el.style.minHeight = `${this.body.offsetHeight}px`; // so that the page does not jump meanwhile
    morph(this.body, Object.assign(this.body.cloneNode(), { innerHTML: html }));
    for (const holder of before) if (!this.body.contains(holder)) release(holder);
    if (grids) drawTables(this.body, grids.jQuery.fn.dataTable, (message) => this.send(message));
    await drawCharts(this.body, (holder) => {
      if (holder.closest(".gk-current")) onPick(holder.chart, (picked) => this.send({ do: "pick", picked }));
    });
    this.el.style.minHeight = "";
    if (this.reveal && this.body.firstChild) this.el.scrollIntoView({ block: "nearest", behavior: "smooth" });
    this.reveal &&= !this.body.firstChild;
    // The cell of the filter bar sticks to the top of the notebook, with its code scrolled out of sight.
    const cell = (this.barCell = this.body.querySelector(".gk-bar")?.closest(".jp-Cell"));
    cell?.classList.add("gk-sticks");
    cell?.style.setProperty("--gk-top", `${cell.getBoundingClientRect().top - this.el.getBoundingClientRect().top}px`);
  }

  async showDetail() {
    this.opened?.close();
    const id = this.screen.get("detail");
    this.opened = id ? new ScreenView(await this.screen.widget_manager.get_model(id), this.detail, this.load) : null;
    if (this.opened) this.opened.reveal = this.lastSent === "row";
  }

  click({ target }) {
    if (target.matches("[data-sql]")) this.el.classList.toggle("gk-show-sql");
    if (target.matches("[data-menu]")) openMenu(target);
    const message = JSON.parse(target.closest("[data-send]")?.dataset.send ?? "{}");
    if (message.do) target.closest("[popover]")?.hidePopover();
    if (message.do === "retry") this.retry();
    else if (message.do) this.send(message);
  }

  keydown(event) {
    if (event.key !== "Enter") return;
    if (event.target.matches("tr")) this.click(event);
    if (event.target.matches("[type=text]")) {
      event.preventDefault(); // so that it is sent once, whether or not the browser would call it a change
      this.change(event);
    }
  }

  input({ target }) {
    target.edited = !target.matches("select, [type=checkbox]");
    if (target.type === "range") {
      const box = target.nextElementSibling;
      box.value = box.value.endsWith("%") ? `${+(100 * target.value).toFixed(2)}%` : target.value;
    } else if (target.matches(".gk-several [type=search]")) {
      for (const label of target.parentNode.querySelectorAll("label")) {
        label.hidden = !label.textContent.toLowerCase().includes(target.value.toLowerCase());
      }
    }
  }

  change({ target }) {
    if (target.matches("[type=search], .gk-table *") || !target.checkValidity()) return; // as a date is while its year is typed
    target.edited = target.type !== "text" && target.edited;
    this.send({ do: "set", name: target.closest(".gk-control").dataset.name, fields: fieldsOf(target) });
  }
}

async function render({ model, el }) {
  const named = (trait) => model.widget_manager.get_model(model.get(trait));
  const libraries = (globalThis.gpukitLibraries ??= {}); // each is loaded once for the page, or again if that failed
  const fetchLibrary = async (name) => import(blobUrl((await named(name)).get("html"), "text/javascript"));
  const load = (name) => (libraries[name] ??= fetchLibrary(name).catch((error) => delete libraries[name] && Promise.reject(error)));
  el.classList.add("gk-live");
  el.dataset.lmSuppressShortcuts = "true"; // or Jupyter takes the arrow keys from a slider
  el.innerHTML = `<style>.${model.get("snapshot")} { display: none }</style>`;
  const view = new ScreenView(await named("screen"), el, load);
  return () => view.close();
}

export default { render };
