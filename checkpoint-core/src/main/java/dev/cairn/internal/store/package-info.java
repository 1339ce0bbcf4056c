/**
 * The state of an id in a store, and the changes to it other than a commit.
 *
 * <p>A store offers only create-if-absent and an unconditional delete, and any process may pause or
 * die between two requests. This table is the argument that a commit and a sweep cannot both win,
 * and nor can a pin and a delete. "Announced" means that a remover's own note is there.
 *
 * <pre>
 * State      Manifest  Mark  Announced  Who may move it, and where to
 * free       no        no    no         a writer places the mark: writing
 * writing    no        yes   no         its writer creates the manifest: landed
 *                                       a sweeper announces itself: removing
 * removing   no        any   yes        a remover that sees no manifest takes it all: free
 *                                       a paused writer's manifest lands: contested
 * landed     yes       yes   no         its writer sees no announcement, and returns: committed
 *                                       a remover announces itself: contested
 * committed  yes       no    no         a pinner adds its note, and sees no announcement: pinned
 *                                       a remover announces itself: contested
 * pinned     yes       no    no         an unpinner removes that note: committed
 * contested  yes       any   yes        a sweeper that sees the manifest withdraws: as before
 *                                       a deleter that sees a pin withdraws: pinned
 *                                       a remover that saw neither takes the manifest: removing
 * </pre>
 *
 * <p>In both races, each side first writes its own blob and then looks for the other's, so at least
 * one of them sees the other. Nobody can tell a dead remover from a paused one. So in the contested
 * state a pin fails and a writer reports an unknown commit, and if the remover has died, only
 * another deletion leads out of it. An announcement is removed by its author, or after all the
 * files, so a slow third process cannot erase it early.
 *
 * <p>A removal goes in a fixed order: the manifest, the files, the mark, and last the notes. So
 * whoever finds no announcement, and after that the writer's mark, knows that no file has been
 * removed. If the mark is gone, only the files themselves can tell. A store that is too full for an
 * announcement loses the mark, or the manifest, first, to make room for one.
 *
 * <p>A paused rank can write into an id long after it was swept. The sweeper of a made-up id
 * therefore first records it as abandoned, outside its directory. All of this assumes that an id is
 * not used again while a remover of its earlier content is alive.
 */
@NullMarked
package dev.cairn.internal.store;

import org.jspecify.annotations.NullMarked;
