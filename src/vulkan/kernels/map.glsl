// One vector for each invocation.

void main() { store(INDEX(GROUP) * WORKGROUP + THREAD); }
