process.on("exit", (code) => console.log("exit", code));
process.once("beforeExit", () => setTimeout(() => console.log("before"), 1));
setTimeout(() => console.log("pending"), 20);
