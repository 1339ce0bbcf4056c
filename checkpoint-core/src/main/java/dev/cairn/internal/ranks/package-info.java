/** Agreement among the ranks of a job. */
@NullMarked
package dev.cairn.internal.ranks;

import org.jspecify.annotations.NullMarked;
