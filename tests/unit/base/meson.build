unit_tests += [['file', []], ['members', []], ['metrics', []], ['text', []]]
