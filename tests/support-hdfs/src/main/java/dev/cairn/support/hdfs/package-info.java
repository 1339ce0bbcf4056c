/** HDFS for Cairn's own tests. */
@NullMarked
package dev.cairn.support.hdfs;

import org.jspecify.annotations.NullMarked;
