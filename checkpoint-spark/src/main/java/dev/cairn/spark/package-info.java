/** Runs on the ranks of a Spark barrier stage. */
@NullMarked
package dev.cairn.spark;

import org.jspecify.annotations.NullMarked;
