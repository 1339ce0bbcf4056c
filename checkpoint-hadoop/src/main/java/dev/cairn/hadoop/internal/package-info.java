/** The Hadoop backend. This is not API. */
@NullMarked
package dev.cairn.hadoop.internal;

import org.jspecify.annotations.NullMarked;
