// Browsers do not start a Worker from a file: URL, so search would fail when the site is opened from disk.
// This class runs the theme's search script in a hidden frame instead. The theme looks for this file's name and this class.
if (location.protocol === "file:") {
  window.IFrameWorker = class extends EventTarget {
    constructor(url) {
      super();
      const frame = Object.assign(document.createElement("iframe"), { hidden: true });
      document.body.append(frame);
      const scope = (this.scope = frame.contentWindow);
      const load = (src) =>
        new Promise((onload, onerror) => {
          scope.document.head.append(Object.assign(scope.document.createElement("script"), { src, onload, onerror }));
        });
      scope.postMessage = (data) => this.dispatchEvent(new MessageEvent("message", { data }));
      scope.importScripts = (...urls) => urls.reduce((before, src) => before.then(() => load(src)), Promise.resolve());
      this.loaded = load(new URL(url, location.href).href);
    }

    postMessage(data) {
      this.loaded.then(() => this.scope.dispatchEvent(new MessageEvent("message", { data })));
    }
  };
  window.Worker = window.IFrameWorker;
}
