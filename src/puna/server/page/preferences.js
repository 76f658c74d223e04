// Single strings that outlast a visit. A browser may refuse storage, and then they last only for this one.

export function recall(name) {
  try {
    return sessionStorage.getItem(`puna.${name}`) ?? localStorage.getItem(`puna.${name}`) ?? "";
  } catch {
    return "";
  }
}

export function remember(name, value, { thisTabOnly = false } = {}) {
  try {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(`puna.${name}`);
    if (value) (thisTabOnly ? sessionStorage : localStorage).setItem(`puna.${name}`, value);
  } catch {
    // The store of chats reports the refusal, where it matters.
  }
}
