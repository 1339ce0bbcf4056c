/** Opens a run, and joins its saves, its resumes and its mirror. */
@NullMarked
package dev.cairn.internal.run;

import org.jspecify.annotations.NullMarked;
