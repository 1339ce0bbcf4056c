/** Measurements of Cairn beside its peers. docs/performance.md has the method and the results. */
@NullMarked
package dev.cairn.benchmarks;

import org.jspecify.annotations.NullMarked;
