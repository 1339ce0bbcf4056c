/** Jobs on a whole store: copying, importing, verifying and diagnosing. */
@NullMarked
package dev.cairn.internal.admin;

import org.jspecify.annotations.NullMarked;
