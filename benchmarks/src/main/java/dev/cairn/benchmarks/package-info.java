/** Measurements of Cairn beside its peers. benchmarks/README.md has the method and the results. */
@NullMarked
package dev.cairn.benchmarks;

import org.jspecify.annotations.NullMarked;
