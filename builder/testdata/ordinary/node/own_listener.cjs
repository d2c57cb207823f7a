process.on("uncaughtException", (error) => {
  console.log("reported", error.message);
  process.exitCode = 4;
});
setTimeout(() => {
  throw new Error("late");
}, 1);
