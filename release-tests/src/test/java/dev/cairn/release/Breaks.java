package dev.cairn.release;

import static japicmp.model.JApiCompatibilityChangeType.METHOD_ABSTRACT_ADDED_IN_IMPLEMENTED_INTERFACE;
import static japicmp.model.JApiCompatibilityChangeType.METHOD_ABSTRACT_ADDED_IN_SUPERCLASS;
import static japicmp.model.JApiCompatibilityChangeType.METHOD_ABSTRACT_ADDED_TO_CLASS;
import static japicmp.model.JApiCompatibilityChangeType.METHOD_ADDED_TO_INTERFACE;
import static java.lang.reflect.Modifier.ABSTRACT;
import static java.lang.reflect.Modifier.FINAL;
import static java.lang.reflect.Modifier.PROTECTED;
import static java.lang.reflect.Modifier.PUBLIC;

import japicmp.cmp.JApiCmpArchive;
import japicmp.cmp.JarArchiveComparator;
import japicmp.cmp.JarArchiveComparatorOptions;
import japicmp.cmp.JarArchiveComparatorOptions.ClassPathMode;
import japicmp.model.AccessModifier;
import japicmp.model.JApiBehavior;
import japicmp.model.JApiClass;
import japicmp.model.JApiCompatibility;
import japicmp.model.JApiCompatibilityChange;
import japicmp.model.JApiCompatibilityChangeType;
import japicmp.model.JApiField;
import japicmp.model.JApiHasAccessModifier;
import java.io.IOException;
import java.lang.reflect.Executable;
import java.lang.reflect.Field;
import java.lang.reflect.Member;
import java.lang.reflect.Method;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Type;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Stream;

/** Finds the changes between two builds that stop a program from compiling or from linking. */
final class Breaks {
  private static final Set<JApiCompatibilityChangeType> NEW_ABSTRACT_METHOD =
      Set.of(
          METHOD_ADDED_TO_INTERFACE,
          METHOD_ABSTRACT_ADDED_TO_CLASS,
          METHOD_ABSTRACT_ADDED_IN_SUPERCLASS,
          METHOD_ABSTRACT_ADDED_IN_IMPLEMENTED_INTERFACE);

  private Breaks() {}

  /** Returns a line for each break. */
  static List<String> between(Build before, Build after)
      throws IOException, ClassNotFoundException {
    JarArchiveComparatorOptions options = new JarArchiveComparatorOptions();
    options.setAccessModifier(AccessModifier.PROTECTED);
    options.setClassPathMode(ClassPathMode.TWO_SEPARATE_CLASSPATHS);
    options.setOldClassPath(before.classPath().stream().map(Path::toString).toList());
    options.setNewClassPath(after.classPath().stream().map(Path::toString).toList());
    List<String> breaks = new ArrayList<>();
    try (URLClassLoader old = loader(before);
        URLClassLoader now = loader(after)) {
      for (JApiClass type :
          new JarArchiveComparator(options).compare(archives(before), archives(after))) {
        String name = type.getFullyQualifiedName();
        if (type.getOldClass().isPresent() && !name.equals("module-info")) {
          Class<?> was = old.loadClass(name);
          if (isApi(was)) {
            breaks.addAll(reported(type, was));
            if (type.getNewClass().isPresent()) {
              breaks.addAll(unreported(was, now.loadClass(name)));
            }
          }
        }
      }
    }
    return breaks;
  }

  static boolean isApi(Class<?> type) {
    return !type.getName().contains(".internal.")
        && Stream.<Class<?>>iterate(type, Objects::nonNull, Class::getEnclosingClass)
            .allMatch(each -> (each.getModifiers() & (PUBLIC | PROTECTED)) != 0);
  }

  private static List<String> reported(JApiClass type, Class<?> was) {
    List<JApiCompatibility> parts = new ArrayList<>(List.of(type, type.getSuperclass()));
    parts.addAll(type.getInterfaces());
    parts.addAll(type.getConstructors());
    parts.addAll(type.getMethods());
    parts.addAll(type.getFields());
    parts.removeIf(Breaks::wasHidden);
    List<String> breaks = new ArrayList<>();
    for (JApiCompatibility part : parts) {
      for (JApiCompatibilityChange change : part.getCompatibilityChanges()) {
        // No program can implement a sealed type, so none lacks the new method.
        boolean harmless = was.isSealed() && NEW_ABSTRACT_METHOD.contains(change.getType());
        if (!harmless && !(change.isSourceCompatible() && change.isBinaryCompatible())) {
          breaks.add(was.getName() + member(part) + ": " + change.getType());
        }
      }
    }
    return breaks;
  }

  /** japicmp compares every member, and leaves it to its reports to drop the hidden ones. */
  private static boolean wasHidden(JApiCompatibility part) {
    return part instanceof JApiHasAccessModifier member
        && member
            .getAccessModifier()
            .getOldModifier()
            .filter(old -> old.getLevel() < AccessModifier.PROTECTED.getLevel())
            .isPresent();
  }

  /** Finds the breaks that japicmp lets through. CompatibilityTest has an example of each. */
  private static List<String> unreported(Class<?> was, Class<?> is) {
    List<String> breaks = new ArrayList<>();
    if (isOpen(was) && !isOpen(is)) {
      breaks.add(was.getName() + ": can no longer be implemented or extended");
    }
    if (!supertypes(is).containsAll(supertypes(was))) {
      breaks.add(was.getName() + ": lost one of its supertypes, " + supertypes(was));
    }
    Map<String, Member> before = members(was);
    members(is)
        .forEach(
            (key, now) -> {
              Member old = before.get(key);
              String name = was.getName() + "#" + now.getName();
              if (isOpen(was) && has(now, ABSTRACT) && (old == null || !has(old, ABSTRACT))) {
                breaks.add(name + ": is a new abstract method, which programs do not implement");
              } else if (old != null && has(old, PUBLIC | PROTECTED)) {
                if (!genericTypes(old).equals(genericTypes(now))) {
                  breaks.add(name + ": had the types " + genericTypes(old));
                }
                boolean overridable = old instanceof Method && !has(old, FINAL) && isOpen(was);
                if (overridable && has(old, PROTECTED) && has(now, PUBLIC)) {
                  breaks.add(name + ": is now public, so a protected override does not compile");
                }
              }
            });
    return breaks;
  }

  /** Returns whether a program can implement or extend a type. */
  private static boolean isOpen(Class<?> type) {
    return !type.isSealed()
        && (type.getModifiers() & FINAL) == 0
        && (type.isInterface()
            || Stream.of(type.getDeclaredConstructors())
                .anyMatch(constructor -> has(constructor, PUBLIC | PROTECTED)));
  }

  /** Returns the supertypes that a program can name, with their type arguments. */
  private static Set<String> supertypes(Class<?> type) {
    List<Type> direct = new ArrayList<>(List.of(type.getGenericInterfaces()));
    Stream.ofNullable(type.getGenericSuperclass()).forEach(direct::add);
    Set<String> all = new TreeSet<>();
    for (Type parent : direct) {
      Class<?> raw =
          (Class<?>) (parent instanceof ParameterizedType generic ? generic.getRawType() : parent);
      if (isApi(raw)) {
        all.add(parent.getTypeName());
      }
      all.addAll(supertypes(raw));
    }
    return all;
  }

  /** Returns a type's members, inherited ones too, by name and erased parameters. */
  private static Map<String, Member> members(Class<?> type) {
    List<Member> all = new ArrayList<>(List.of(type.getDeclaredConstructors()));
    for (Class<?> each = type; each != null; each = each.getSuperclass()) {
      all.addAll(List.of(each.getDeclaredMethods()));
      all.addAll(List.of(each.getDeclaredFields()));
    }
    all.addAll(List.of(type.getMethods()));
    Map<String, Member> members = new TreeMap<>();
    for (Member member : all) {
      String parameters =
          member instanceof Executable code ? Arrays.toString(code.getParameterTypes()) : "";
      if (!member.isSynthetic()) {
        members.putIfAbsent(member.getName() + parameters, member);
      }
    }
    return members;
  }

  private static List<String> genericTypes(Member member) {
    List<Type> types = new ArrayList<>();
    if (member instanceof Executable code) {
      types.add(code.getAnnotatedReturnType().getType());
      types.addAll(List.of(code.getGenericParameterTypes()));
    } else {
      types.add(((Field) member).getGenericType());
    }
    return types.stream().map(Type::getTypeName).toList();
  }

  private static boolean has(Member member, int anyOfTheseModifiers) {
    return (member.getModifiers() & anyOfTheseModifiers) != 0;
  }

  private static String member(JApiCompatibility part) {
    if (part instanceof JApiBehavior behavior) {
      return "#" + behavior.getName();
    }
    return part instanceof JApiField field ? "#" + field.getName() : "";
  }

  private static List<JApiCmpArchive> archives(Build build) {
    return build.jars().values().stream()
        .map(jar -> new JApiCmpArchive(jar.toFile(), build.version()))
        .toList();
  }

  private static URLClassLoader loader(Build build) throws IOException {
    List<URL> urls = new ArrayList<>();
    for (Path entry : build.classPath()) {
      urls.add(entry.toUri().toURL());
    }
    return new URLClassLoader(urls.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
  }
}
