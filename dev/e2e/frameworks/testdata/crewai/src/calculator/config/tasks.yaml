work_out:
  description: "Answer this: {question}"
  expected_output: One sentence.
  agent: clerk
