// promptfoo reports that its telemetry is off, so its process is allowed no connection at all.
require("node:net").Socket.prototype.connect = function () {
  process.nextTick(() => this.destroy(new Error("The tests allow no connections.")));
  return this;
};
