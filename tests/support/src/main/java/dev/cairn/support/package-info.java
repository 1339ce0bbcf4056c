/** Processes and servers for Cairn's own tests and benchmarks. All servers bind to loopback. */
@NullMarked
package dev.cairn.support;

import org.jspecify.annotations.NullMarked;
