package records

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
)

// oneOf is the SQL, and its one argument, that follow a column to say that it has one of many values. The argument is $1.
func oneOf[T string | int64](postgres bool, values []T) (sql string, argument any) {
	if postgres {
		return ` = ANY($1)`, values
	}
	list, _ := json.Marshal(values) // strings and numbers always encode
	return ` IN (SELECT value FROM json_each($1))`, string(list)
}

// A statement is written for one row of arguments, with one of these comments where forRows is to put a table of many.
const (
	fromRows  = ` /* FROM rows */ `
	usingRows = ` /* USING rows */ `
)

var (
	placeholder = regexp.MustCompile(`\$(\d+)`)
	rowsComment = regexp.MustCompile(`/\* (\w+) rows \*/`)
	// rewritten remembers what forRows made of each statement.
	rewritten sync.Map
)

// forRows rewrites a statement so that PostgreSQL runs it for many rows of arguments, in their order. nth counts them from 1.
// Each argument is text, an integer or bytes, and is never NULL.
func forRows(statement string, rows [][]any) (_ string, arrays []any, err error) {
	types := make([]string, len(rows[0]))
	arrays = make([]any, len(types))
	for i := 0; i < len(types) && err == nil; i++ {
		switch first, _ := driver.DefaultParameterConverter.ConvertValue(rows[0][i]); first.(type) {
		case string:
			types[i] = "text"
			arrays[i], err = columnOf[string](rows, i)
		case []byte:
			types[i] = "bytea"
			arrays[i], err = columnOf[[]byte](rows, i)
		default:
			types[i] = "bigint"
			arrays[i], err = columnOf[int64](rows, i)
		}
	}
	key := [2]string{statement, strings.Join(types, " ")}
	if known, ok := rewritten.Load(key); ok || err != nil {
		text, _ := known.(string)
		return text, arrays, err
	}
	var bound, names []string
	for i, t := range types {
		bound, names = append(bound, fmt.Sprintf("$%d::%s[]", i+1, t)), append(names, fmt.Sprint("arg", i+1))
	}
	// The range makes the planner expect one row. So it uses the indexes that it would for one, and keeps the plan.
	table := `(SELECT * FROM unnest(` + strings.Join(bound, ", ") + `) WITH ORDINALITY AS u (` + strings.Join(names, ", ") + `, nth)
		WHERE nth BETWEEN 1 AND 2147483647) AS given`
	text := rowsComment.ReplaceAllString(placeholder.ReplaceAllString(statement, "given.arg$1"), "$1 "+strings.ReplaceAll(table, "$", "$$"))
	rewritten.Store(key, text)
	return text, arrays, nil
}

func columnOf[T any](rows [][]any, i int) ([]T, error) {
	column := make([]T, len(rows))
	for n, row := range rows {
		value, err := driver.DefaultParameterConverter.ConvertValue(row[i])
		if err != nil {
			return nil, err
		}
		var ok bool
		if column[n], ok = value.(T); !ok {
			return nil, fmt.Errorf("argument %d is a %T among values of %T", i+1, value, column[n])
		}
	}
	return column, nil
}

// execRows runs a statement for each row of arguments. The result is that of them all only on PostgreSQL, and is nil for none.
func (tx transaction) execRows(ctx context.Context, statement string, rows [][]any) (result sql.Result, err error) {
	if tx.postgres && len(rows) > 1 {
		statement, arrays, err := forRows(statement, rows)
		if err != nil {
			return nil, err
		}
		return tx.ExecContext(ctx, statement, arrays...)
	}
	for i := 0; i < len(rows) && err == nil; i++ {
		result, err = tx.ExecContext(ctx, statement, rows[i]...)
	}
	return result, err
}

// allForRows is execRows for a statement that returns rows.
func allForRows[T any](ctx context.Context, q querier, postgres bool, fields func(*T) []any, statement string, rows [][]any) (found []T, err error) {
	if postgres && len(rows) > 1 {
		statement, arrays, err := forRows(statement, rows)
		if err != nil {
			return nil, err
		}
		return all(ctx, q, fields, statement, arrays...)
	}
	for i := 0; i < len(rows) && err == nil; i++ {
		var more []T
		more, err = all(ctx, q, fields, statement, rows[i]...)
		found = append(found, more...)
	}
	return found, err
}

// insertOf completes an INSERT of so many columns, for execRows.
func insertOf(insert string, columns int, onConflict string) string {
	var c conditions
	return insert + ` SELECT ` + strings.Join(Each(make([]any, columns), c.bind), ", ") + fromRows + `WHERE TRUE ` + onConflict // SQLite needs the WHERE.
}

// insertRows inserts any number of rows, in order.
func insertRows[T any](ctx context.Context, tx transaction, insert, onConflict string, rows []T, values func(T) []any) error {
	if len(rows) == 0 {
		return nil
	}
	table := Each(rows, values)
	return tx.store(ctx, insertOf(insert, len(table[0]), onConflict), table...)
}
