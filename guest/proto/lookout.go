package proto

// Lookout is from the host, since version 3, and only in a build. Until the next command or task parks or
// ends, init looks out for its being a server, and then ends it with ExitListens. With one byte of payload,
// init also ends it, with code 0, as soon as it is seen to be none.
const Lookout Kind = 16

// ExitListens is the code of an Ending whose message is the port.
const ExitListens = 76
