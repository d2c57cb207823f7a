package report

// The suites.
const (
	Publish    = "publish"
	HotFork    = "hot-fork"
	ColdBoot   = "cold-boot"
	ColdHost   = "cold-host"
	Containers = "containers"
	Burst      = "burst"
	Sustained  = "sustained"
	Trace      = "trace"
	Density    = "density"
	Shared     = "shared"
	Fleet      = "fleet"
	Stream     = "stream"
	Sessions   = "sessions"
	Waiting    = "waiting"
	Egress     = "egress"
	Scale      = "scale"
)

// The timings of an invoke on a host that holds the image: with no ready fork, as a first one has, and with one.
const (
	Hot   = "hot_invoke"
	Ready = "ready_invoke"
)

// Crowd is the timing of a hot invoke on every core at once.
const Crowd = "one_on_every_core"

// The figures that a plan is made from. Times are in milliseconds, and sizes in MiB.
const (
	CPUPerRun              = "cpu_per_run"
	HypervisorCPUPerRun    = "hypervisor_cpu_per_run"
	ReadyingTime           = "time_to_make_a_ready_fork"
	Crowding               = "every_core_over_one"
	MemoryLimit            = "memory_limit"
	ImageSize              = "image_size"
	BaseSize               = "base_size"
	FetchedSize            = "fetched_size"
	PrivateMemory          = "private_memory_per_fork"
	PeakMemory             = "peak_memory_per_fork"
	GatewayCPUPerRun       = "gateway_cpu_per_run"
	DatabaseTimePerRun     = "database_time_per_run"
	AdmissionTime          = "admission_time"
	LogTimePerRun          = "log_time_per_run"
	MessagesPerRun         = "messages_per_run"
	CPUPerMessage          = "cpu_per_message"
	DatabaseCPUPerRun      = "database_cpu_per_run"
	OneOverMany            = "one_tenant_over_many"
	GatewayCPUPerBeat      = "gateway_cpu_per_heartbeat"
	DatabaseCPUPerBeat     = "database_cpu_per_heartbeat"
	GatewayCPUPerSighting  = "gateway_cpu_per_run_in_heartbeat"
	DatabaseCPUPerSighting = "database_cpu_per_run_in_heartbeat"
)
