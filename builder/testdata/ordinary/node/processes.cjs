const { execSync, spawn } = require("node:child_process");
const { Worker } = require("node:worker_threads");

console.log(execSync("yes | head -1; [ -S /dev/fd/3 ]; echo $?", { encoding: "utf8" }));
new Worker("require('node:worker_threads').parentPort.postMessage(7)", { eval: true }).on("message", (n) => {
  spawn("sh", ["-c", `sleep 0.2; echo child ${n}`]).stdout.on("data", (text) => console.log(String(text)));
});
