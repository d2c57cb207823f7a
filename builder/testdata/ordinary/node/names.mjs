import { lookup } from "node:dns/promises";
import os from "node:os";

console.log(os.userInfo().homedir === os.homedir(), os.cpus().length > 0, "lo" in os.networkInterfaces());
console.log((await lookup("localhost", 4)).address, (1234.5).toLocaleString("de-DE"), "ä".localeCompare("z", "sv"));
console.log(new Date(0).toLocaleTimeString("en-GB", { timeZone: "Asia/Tokyo" }), new TextDecoder("shift_jis").decode(Buffer.of(0x82, 0xa0)));
