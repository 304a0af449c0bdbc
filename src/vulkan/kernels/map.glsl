// One vector for each invocation.

void main() { store(GROUP * WORKGROUP + THREAD); }
