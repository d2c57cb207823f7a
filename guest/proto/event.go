package proto

// What an agent emits, since version 3. An event is one JSON value: any number of EmitPart frames, then an Emit.
const (
	Emit     Kind = 44
	EmitPart Kind = 45
)

// MaxEvent is the most bytes that one event may have.
const MaxEvent = 1 << 20

// AppendEmit adds the frames of one event to out. Write them at once, so that no other frame comes between.
func AppendEmit(out, value []byte) []byte {
	last := max(0, len(value)-MaxPayload)
	return Append(AppendSplit(out, EmitPart, value[:last]), Emit, value[last:])
}
