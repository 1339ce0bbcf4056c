/** The way from a draft to a manifest. */
@NullMarked
package dev.cairn.internal.commit;

import org.jspecify.annotations.NullMarked;
