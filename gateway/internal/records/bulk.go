package records

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
)

// oneOf is the SQL, and its one argument, that follow a column to say that it has one of many values. The argument is $1.
func oneOf[T string | int64](postgres bool, values []T) (sql string, argument any) {
	if postgres {
		return ` = ANY($1)`, values
	}
	list, _ := json.Marshal(values) // strings and numbers always encode
	return ` IN (SELECT value FROM json_each($1))`, string(list)
}

// insertRows inserts a few rows with each statement. More would be slower: SQLite's driver binds in quadratic time.
func insertRows[T any](ctx context.Context, tx transaction, insert, onConflict string, rows []T, values func(T) []any) error {
	for chunk := range slices.Chunk(rows, 10) {
		var c conditions
		tuples := make([]string, len(chunk))
		for i, row := range chunk {
			tuples[i] = c.row(values(row)...)
		}
		if _, err := tx.ExecContext(ctx, insert+` VALUES `+strings.Join(tuples, ", ")+` `+onConflict, c.args...); err != nil {
			return err
		}
	}
	return nil
}

// insertMany is insertRows for hundreds, which PostgreSQL takes in one statement, in order. Each value is a string, an int64 or bytes.
func insertMany[T any](ctx context.Context, tx transaction, insert, onConflict string, rows []T, values func(T) []any) error {
	if !tx.postgres || len(rows) == 0 {
		return insertRows(ctx, tx, insert, onConflict, rows, values)
	}
	var c conditions
	arrays := strings.Join(c.arrays(Each(rows, values)), ", ")
	_, err := exec(ctx, tx, insert+` SELECT * FROM unnest(`+arrays+`) `+onConflict, c.args...) // Counting the rows sends it now.
	return err
}

// arrays binds each column of a table as one of PostgreSQL's arrays.
func (c *conditions) arrays(table [][]any) (placeholders []string) {
	for i, value := range table[0] {
		switch value.(type) {
		case string:
			placeholders = append(placeholders, c.bind(columnOf[string](table, i))+`::text[]`)
		case []byte:
			placeholders = append(placeholders, c.bind(columnOf[[]byte](table, i))+`::bytea[]`)
		default:
			placeholders = append(placeholders, c.bind(columnOf[int64](table, i))+`::bigint[]`)
		}
	}
	return placeholders
}

func columnOf[T any](table [][]any, i int) []T {
	return Each(table, func(row []any) T { return row[i].(T) })
}
