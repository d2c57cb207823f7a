package records

// Store is the records, by subject. Give a service only the parts that it needs. They share one
// database, since one transaction may span several: a run's end is also a charge and a webhook.
// All are safe for concurrent use, and on PostgreSQL for use by many gateways.
type Store struct {
	*database
	Accounts    Accounts
	Keys        Keys
	Builds      Builds
	Versions    Versions
	Bundles     Bundles
	Installs    Installs
	Runs        Runs
	Waits       Waits
	Machines    Machines
	Transcripts Transcripts
	Forensics   Forensics
	Inspections Inspections
	AuditLog    AuditLog
	Revocations Revocations
	Signals     Signals
	Webhooks    Webhooks
	Secrets     Secrets
	Billing     Billing
	Backups     Backups
	Sessions    Sessions
	Policies    Policies
	Fields      Fields
	Users       Users
	Schedules   Schedules
	Trees       Trees
}

type (
	// Accounts is the accounts, and which are disabled.
	Accounts struct{ *database }
	// Keys is the accounts' API keys.
	Keys struct{ *database }
	// Builds is the builds, their logs and their queue.
	Builds struct{ *database }
	// Versions is the published versions, with their reviews and rollbacks.
	Versions struct{ *database }
	// Bundles is the count of each publisher's files, and their purging.
	Bundles struct{ *database }
	// Installs is what each tenant has agreed to.
	Installs struct{ *database }
	// Runs is the runs, from their acceptance to their end.
	Runs struct{ *database }
	// Transcripts is what runs were given, printed and returned, as callers read it.
	Transcripts struct{ *database }
	// Contents is the sealed content of runs. It needs Unlock.
	Contents struct{ *database }
	// Forensics is what is kept of suspicious runs.
	Forensics struct{ *database }
	// Inspections is who has opened that evidence, and how.
	Inspections struct{ *database }
	// AuditLog is the Merkle log, and the actions that it takes in.
	AuditLog struct{ *database }
	// Revocations is the kill switch.
	Revocations struct{ *database }
	// Signals is the hosts and tools that each listing has tried.
	Signals struct{ *database }
	// Webhooks is the notices that are yet to be delivered.
	Webhooks struct{ *database }
	// Secrets is the vault's sealed values.
	Secrets struct{ *database }
	// Billing is the statements and spending caps.
	Billing struct{ *database }
	// Backups is the database as a whole, to copy, check and restore.
	Backups struct{ *database }
)

func newStore(db *database) *Store {
	db.Content, db.lookups = Contents{db}, &lookups{DB: db.reader, postgres: db.postgres}
	return &Store{
		db, Accounts{db}, Keys{db}, Builds{db}, Versions{db}, Bundles{db},
		Installs{db}, Runs{db}, Waits{db}, Machines{db}, Transcripts{db}, Forensics{db}, Inspections{db}, AuditLog{db},
		Revocations{db}, Signals{db}, Webhooks{db}, Secrets{db}, Billing{db}, Backups{db}, Sessions{db}, Policies{db}, Fields{db},
		Users{db}, Schedules{db}, Trees{db},
	}
}
